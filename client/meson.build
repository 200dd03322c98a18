public_headers_dep = declare_dependency(include_directories: include_directories('include', '../common/include'))
install_subdir('include/sonde', install_dir: get_option('includedir'))
install_headers('../common/include/sonde/base.h', subdir: 'sonde')

install_data('examples/c/fleet.c', 'examples/c/record.c', install_dir: get_option('datadir') / 'sonde/examples')

subdir('analysis')
subdir('viewer')
subdir('lib')
subdir('cli')

foreach name : ['fleet', 'record']
  executable('example-' + name, 'examples/c' / name + '.c', dependencies: libsonde_dep)
endforeach
