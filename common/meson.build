common_lib = static_library(
  'sonde-common',
  'buf.c',
  'clock.c',
  'error.c',
  'escape.c',
  'file.c',
  'hash.c',
  'launch.c',
  'log.c',
  'map.c',
  'output_copy.c',
  'procfs.c',
  'sheet.c',
  'text.c',
  'thread.c',
  'units.c',
  'vec.c',
  include_directories: root_include,
)
common_dep = declare_dependency(link_with: common_lib, include_directories: root_include, dependencies: [math_dep, threads_dep])

subdir('stack')
