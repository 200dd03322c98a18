sonde = executable(
  'sonde',
  'certs.c',
  'cli.c',
  'main.c',
  dependencies: [analysis_dep, certs_dep, proto_dep],
  install: true,
)
