plugin_abi_dep = declare_dependency(include_directories: include_directories('include'))
install_headers('include/sonde/plugin.h', subdir: 'sonde')

syscall_list = custom_target(
  output: 'syscall_list.h',
  command: [find_program('ftrace/list-syscalls'), cc.cmd_array()],
  capture: true,
)

plugins_dependencies = [plugin_abi_dep, proto_dep, traceevent_dep]
plugins_lib = static_library(
  'sonde-plugins',
  syscall_list,
  'builtin.c',
  'cpu/cpu.c',
  'cpu/frequency.c',
  'diskio/diskio.c',
  'ftrace/choice.c',
  'ftrace/drain.c',
  'ftrace/encode.c',
  'ftrace/ftrace.c',
  'ftrace/instance.c',
  'ftrace/kernel_functions.c',
  'ftrace/kernel_ring.c',
  'ftrace/markers.c',
  'ftrace/output.c',
  'ftrace/page.c',
  'ftrace/plan.c',
  'ftrace/spool.c',
  'ftrace/threads.c',
  'ftrace/tracefs.c',
  'ftrace/tuning.c',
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
  'support/stack_table.c',
  'support/target_files.c',
  'support/timing_writer.c',
  dependencies: plugins_dependencies,
)
plugins_dep = declare_dependency(link_with: plugins_lib, dependencies: plugins_dependencies)
