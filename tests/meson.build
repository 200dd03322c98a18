subdir('arm')
subdir('inject')
subdir('plugins')
subdir('workloads')
if get_option('host_tools')
  subdir('bench')
endif

cmocka_dep = dependency('cmocka', required: get_option('tests'))
if cmocka_dep.found()
  subdir('unit')
endif
