analysis_dependencies = [proto_dep, math_dep, sqlite_dep, dependency('zlib')]
analysis_lib = static_library(
  'sonde-analysis',
  'output/escape.c',
  'output/sheet.c',
  dependencies: analysis_dependencies,
)
analysis_dep = declare_dependency(link_with: analysis_lib, dependencies: analysis_dependencies)
