sonde = executable(
  'sonde',
  'cli.c',
  'main.c',
  dependencies: [analysis_dep, proto_dep],
  install: true,
)
