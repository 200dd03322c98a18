plugin_abi_dep = declare_dependency(include_directories: include_directories('include'))
install_headers('include/sonde/plugin.h', subdir: 'sonde')

plugins_dependencies = [plugin_abi_dep, proto_dep]
plugins_lib = static_library(
  'sonde-plugins',
  'builtin.c',
  'cpu/cpu.c',
  'cpu/frequency.c',
  'diskio/diskio.c',
  'memory/counters.c',
  'memory/dma.c',
  'memory/memory.c',
  'memory/smaps.c',
  'network/network.c',
  'network/tcp_sockets.c',
  'network/traffic.c',
  'process/process.c',
  'support/bridge.c',
  'support/cpu_times.c',
  'support/devices.c',
  'support/poller.c',
  'support/process_table.c',
  dependencies: plugins_dependencies,
)
plugins_dep = declare_dependency(link_with: plugins_lib, dependencies: plugins_dependencies)
