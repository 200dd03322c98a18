public_headers_dep = declare_dependency(include_directories: include_directories('include', '../common/include'))
install_subdir('include/sonde', install_dir: get_option('includedir'))
install_headers('../common/include/sonde/base.h', subdir: 'sonde')

subdir('analysis')
subdir('viewer')
subdir('lib')
subdir('cli')
