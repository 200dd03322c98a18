# All targets are in one program, which comes with two mains.
fuzz_dependencies = [analysis_dep, server_dep, libsonde_dep]
fuzz_lib = static_library(
  'fuzz-targets',
  '../../plugins/http/program/url.c',
  'frames.c',
  'ftrace_pages.c',
  'fuzz.c',
  'grpc.c',
  'host.c',
  'import.c',
  'messages.c',
  'mutate.c',
  'perf_ring.c',
  'procfs.c',
  'ring.c',
  'rpc.c',
  'run.c',
  'stack.c',
  'text.c',
  dependencies: fuzz_dependencies,
)
fuzz_link_args = []
foreach function : ['agent_hub_start', 'mapped_file_deinit', 'mapped_file_init_input']
  fuzz_link_args += '-Wl,--wrap=' + function
endforeach
fuzz_dep = declare_dependency(link_with: fuzz_lib, link_args: fuzz_link_args, dependencies: fuzz_dependencies)

executable('replay', 'replay.c', dependencies: fuzz_dep)

# Only tests/fuzz/run has the compiler and the flags for this one.
executable('fuzzer', 'libfuzzer.c', dependencies: fuzz_dep, link_args: '-fsanitize=fuzzer', build_by_default: false)
