subdir('arm')
subdir('inject')
subdir('plugins')
subdir('workloads')
if get_option('host_tools')
  subdir('bench')
endif

if get_option('host_tools') and nghttp2_dep.found()
  subdir('fuzz')
endif

cmocka_dep = dependency('cmocka', required: get_option('tests'))
if cmocka_dep.found()
  subdir('unit')
endif
