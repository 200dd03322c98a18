sonde = executable(
  'sonde',
  'certs.c',
  'cli.c',
  'info.c',
  'main.c',
  'sql.c',
  'trace_files.c',
  dependencies: [analysis_dep, certs_dep, proto_dep],
  install: true,
)
