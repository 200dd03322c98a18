plugin_abi_dep = declare_dependency(include_directories: include_directories('include'))
install_headers('include/sonde/plugin.h', subdir: 'sonde')

plugins_dependencies = [plugin_abi_dep, proto_dep]
plugins_lib = static_library(
  'sonde-plugins',
  'builtin.c',
  dependencies: plugins_dependencies,
)
plugins_dep = declare_dependency(link_with: plugins_lib, dependencies: plugins_dependencies)
