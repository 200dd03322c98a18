executable('wakeups', 'wakeups.c', dependencies: threads_dep)
shared_module(
  'failing-allocator',
  'failing_allocator.c',
  # A sanitizer looks for leaks itself, and cannot be asked for sizes while it starts.
  c_args: ['-fno-builtin', '-DCOUNTS_BLOCKS=@0@'.format((get_option('b_sanitize') == 'none').to_int())],
  dependencies: [cc.find_library('dl', required: false), threads_dep],
  override_options: ['b_sanitize=none'],
)
