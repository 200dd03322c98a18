sonde = executable(
  'sonde',
  'cli.c',
  'main.c',
  dependencies: [proto_dep],
  install: true,
)
