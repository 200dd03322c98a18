libsonde = static_library(
  'sonde',
  'blocking.c',
  'child.c',
  'client.c',
  'device.c',
  'dial.c',
  'download.c',
  'recording.c',
  'tally.c',
  'trace_file.c',
  dependencies: proto_dep,
)
libsonde_dep = declare_dependency(link_with: libsonde, dependencies: proto_dep)
