# What runs inside profiled programs too: it needs libc alone, and never allocates.
unwind_lib = static_library(
  'sonde-unwind',
  'arch.c',
  'arm_code.c',
  'arm_path.c',
  'cfi.c',
  'eh_frame.c',
  'exidx.c',
  'expression.c',
  'live.c',
  'rule.c',
  'unwind.c',
  include_directories: root_include,
  pic: true,
  # On ARM the protector's secret lies in glibc's loader, which a program on musl lacks.
  c_args: host_machine.cpu_family() == 'x86_64' ? [] : ['-fno-stack-protector'],
  # It reads other functions' frames, and goes into programs that have no sanitizer's runtime.
  override_options: ['b_sanitize=none'],
)
unwind_dep = declare_dependency(link_with: unwind_lib, include_directories: root_include)

stack_dependencies = [common_dep, unwind_dep, dependency('libelf')]
stack_lib = static_library(
  'sonde-stack',
  'address_space.c',
  'elf_file.c',
  'elf_symbols.c',
  'perf_map.c',
  'symbols.c',
  dependencies: stack_dependencies,
)
stack_dep = declare_dependency(link_with: stack_lib, dependencies: stack_dependencies)
