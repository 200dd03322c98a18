# It is there to be profiled, and leaks on purpose.
executable('sonde-demo', 'demo.c', override_options: ['b_sanitize=none'])
