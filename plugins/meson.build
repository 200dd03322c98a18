plugin_abi_dep = declare_dependency(include_directories: include_directories('include'))
install_headers('include/sonde/plugin.h', 'include/sonde/trace.h', subdir: 'sonde')

subdir('inject')

syscall_list = custom_target(
  output: 'syscall_list.h',
  command: [find_program('ftrace/list-syscalls'), cc.cmd_array()],
  capture: true,
)

# Libraries for profiled programs. They share one folder, in the build tree too, and find each other there.
# Give each: kwargs: in_program_options
library_folder = get_option('libdir') / 'sonde'
in_program_options = {
  'include_directories': root_include,
  'override_options': ['b_sanitize=none'],
  'link_args': ['-Wl,-z,now', '-Wl,-z,nodelete'],
  'install': true,
  'install_dir': library_folder,
  'install_rpath': '$ORIGIN',
  'install_tag': 'in-program',
}
dl_dep = cc.find_library('dl', required: false)
agent_sources = files(
  'agent/runtime/door.c',
  'agent/runtime/link.c',
  'agent/runtime/writer.c',
)
agent_lib = shared_library(
  'sonde-agent',
  agent_sources,
  'agent/runtime/message.c',
  dependencies: dl_dep,
  kwargs: in_program_options,
)

plugins_dependencies = [math_dep, plugin_abi_dep, proto_dep, stack_dep, traceevent_dep]
plugins_lib = static_library(
  'sonde-plugins',
  syscall_list,
  'agent/admission.c',
  'agent/hub.c',
  'agent/inbox.c',
  'agent/invitation.c',
  'agent/knock.c',
  'agent/library.c',
  'agent/shared_ring.c',
  'agent/stamps.c',
  'builtin.c',
  'cpu/cpu.c',
  'cpu/frequency.c',
  'diskio/diskio.c',
  'frames/frames.c',
  'frames/series.c',
  'frames/vblank.c',
  'ftrace/choice.c',
  'ftrace/drain.c',
  'ftrace/encode.c',
  'ftrace/focus.c',
  'ftrace/ftrace.c',
  'ftrace/instance.c',
  'ftrace/kernel_ring.c',
  'ftrace/markers.c',
  'ftrace/output.c',
  'ftrace/page.c',
  'ftrace/plan.c',
  'ftrace/spool.c',
  'ftrace/threads.c',
  'ftrace/tuning.c',
  'gpu/devices.c',
  'gpu/gpu.c',
  'heap/attach.c',
  'heap/blocks.c',
  'heap/heap.c',
  'heap/ledger.c',
  'heap/modules.c',
  'heap/names.c',
  'heap/output.c',
  'heap/report.c',
  'heap/settings.c',
  'http/http.c',
  'log/lines.c',
  'log/log.c',
  'log/tail.c',
  'memory/counters.c',
  'memory/dma.c',
  'memory/gpu.c',
  'memory/memory.c',
  'memory/smaps.c',
  'network/network.c',
  'network/tcp_sockets.c',
  'network/traffic.c',
  'perf/batch.c',
  'perf/collector.c',
  'perf/event.c',
  'perf/follow.c',
  'perf/modules.c',
  'perf/perf.c',
  'perf/process.c',
  'perf/record.c',
  'perf/record_args.c',
  'perf/ring.c',
  'perf/settings.c',
  'perf/stacks.c',
  'perf/taps.c',
  'perf/tasks.c',
  'power/battery.c',
  'power/discovery.c',
  'power/events.c',
  'power/meter.c',
  'power/power.c',
  'power/sample.c',
  'power/sensors.c',
  'power/shares.c',
  'probe/binary.c',
  'probe/exits.c',
  'probe/gate.c',
  'probe/instruction.c',
  'probe/observer.c',
  'probe/probe.c',
  'probe/search.c',
  'probe/stored_value.c',
  'probe/watch.c',
  'process/process.c',
  'support/bridge.c',
  'support/cpu_list.c',
  'support/cpu_times.c',
  'support/devices.c',
  'support/drm_clients.c',
  'support/drm_usage.c',
  'support/kernel_log.c',
  'support/line_batch.c',
  'support/nodes.c',
  'support/poller.c',
  'support/process_table.c',
  'support/stack_table.c',
  'support/sysfs.c',
  'support/target_files.c',
  'support/time_namespace.c',
  'support/timing_judge.c',
  'support/timing_writer.c',
  'support/tracefs.c',
  'support/triggers.c',
  'sysevent/broadcast.c',
  'sysevent/connector.c',
  'sysevent/events.c',
  'sysevent/hotplug.c',
  'sysevent/kernel.c',
  'sysevent/processes.c',
  'sysevent/scanner.c',
  'sysevent/sysevent.c',
  'timing/calls.c',
  'timing/functions.c',
  'timing/program/pattern.c',
  'timing/sections.c',
  'timing/translator.c',
  inject_sources,
  c_args: [
    '-DSONDE_LIBRARY_FOLDER="@0@"'.format(library_folder),
    '-DSONDE_PREFIX="@0@"'.format(get_option('prefix')),
  ],
  dependencies: plugins_dependencies,
)
plugins_dep = declare_dependency(link_with: plugins_lib, dependencies: plugins_dependencies)

heap_sources = files(
  'heap/preload/chosen.c',
  'heap/preload/code.c',
  'heap/preload/fingerprint.c',
  'heap/preload/malloc.c',
  'heap/preload/new.c',
  'heap/preload/redirect.c',
  'heap/preload/thread.c',
)
heap_options = in_program_options + {
  'dependencies': [dl_dep, unwind_dep],
  # A hook is the first frame of each stack, also by frame pointers.
  'c_args': ['-O2', '-fno-builtin-malloc', '-fno-omit-frame-pointer', '-fno-stack-protector', '-funwind-tables'],
  # Its table must hold its own functions, even where the program's come first.
  'link_args': in_program_options['link_args'] + ['-Wl,-Bsymbolic-functions'],
}
shared_library('sonde-heap', heap_sources, link_with: agent_lib, kwargs: heap_options)

# For attaching to a program on musl. Descriptors reach its thread-local data without a symbol of glibc's loader,
# and arm64's atomics must do without one of glibc's own.
if host_machine.cpu_family() in inject_machines
  musl_arguments = ['-DAGENT_FOR_MUSL_DLOPEN', cc.get_supported_arguments('-mtls-dialect=gnu2')]
  if host_machine.cpu_family() == 'aarch64'
    musl_arguments += cc.get_supported_arguments('-mno-outline-atomics')
  endif
  musl_link_arguments = []
  # Without descriptors, that symbol stays undefined, and the program's musl has it.
  if host_machine.cpu_family() == 'x86_64' and not cc.has_argument('-mtls-dialect=gnu2')
    musl_link_arguments = ['-nolibc', '-l:libc.so.6', '-l:libc_nonshared.a', '-Wl,-z,undefs']
  endif
  shared_library(
    'sonde-heap-musl',
    agent_sources,
    heap_sources,
    kwargs: heap_options + {
      'c_args': heap_options['c_args'] + musl_arguments,
      'link_args': heap_options['link_args'] + musl_link_arguments,
    },
  )
endif

# These hooks run by the million, and a stack protector would show in their cost.
timing_options = in_program_options + {'c_args': ['-fno-stack-protector'], 'link_with': agent_lib}
shared_library(
  'sonde-calls',
  'timing/program/calls.c',
  'timing/program/choice.c',
  'timing/program/guard.c',
  'timing/program/interpose.c',
  'timing/program/modules.c',
  'timing/program/pattern.c',
  dependencies: [dl_dep, plugin_abi_dep, threads_dep],
  kwargs: timing_options,
)

# Their dlsym() ends in a jump to the real one, which takes these flags in every kind of build.
hook_options = in_program_options + {
  'c_args': ['-O2', '-foptimize-sibling-calls', '-fno-stack-protector', '-funwind-tables'],
  'dependencies': [dl_dep, plugin_abi_dep],
  'link_with': agent_lib,
}
shared_library('sonde-frames', 'agent/runtime/hook.c', 'frames/program/swap.c', kwargs: hook_options)
http_post_sources = files('http/program/post.c', 'http/program/url.c')
shared_library(
  'sonde-http',
  'agent/runtime/hook.c',
  'http/program/bodies.c',
  'http/program/hooks.c',
  'http/program/libcurl.c',
  'http/program/transfers.c',
  http_post_sources,
  kwargs: hook_options,
)

# Programs link this one, so it is installed where the linker looks.
shared_library(
  'sonde-trace',
  '../common/clock.c',
  '../proto/htrace.c',
  'frames/program/mark.c',
  'http/program/sdk.c',
  http_post_sources,
  'timing/program/guard.c',
  'timing/program/sections.c',
  'timing/program/trace_file.c',
  schema_headers,
  dependencies: [plugin_abi_dep, protobuf_c_dep.partial_dependency(compile_args: true), threads_dep],
  soversion: 0,
  kwargs: timing_options + {'install_dir': get_option('libdir'), 'install_rpath': '$ORIGIN/sonde'},
)
import('pkgconfig').generate(
  name: 'sonde-trace',
  description: 'Marks sections, spans, counters, frames and HTTP requests for the Sonde profiler',
  libraries: ['-L${libdir}', '-lsonde-trace'],
)
install_data('timing/examples/game.c', 'timing/examples/stutter.c', 'timing/examples/workers.cc', install_dir: get_option('datadir') / 'sonde/examples')
