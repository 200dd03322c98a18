project(
  'sonde',
  'c',
  version: '0.1.0',
  meson_version: '>= 1.0',
  default_options: ['c_std=gnu11', 'warning_level=2', 'buildtype=debugoptimized'],
)

cc = meson.get_compiler('c')
add_project_arguments(
  '-D_GNU_SOURCE',
  '-D_FILE_OFFSET_BITS=64',
  '-DSONDE_VERSION="@0@"'.format(meson.project_version()),
  cc.get_supported_arguments(
    '-Wformat=2',
    '-Wmissing-prototypes',
    '-Wno-format-nonliteral',
    '-Wno-missing-field-initializers',
    '-Wno-unused-parameter',
    '-Wshadow',
    '-Wstrict-prototypes',
    '-Wvla',
    '-fstack-protector-strong',
    '-fvisibility=hidden',
  ),
  language: 'c',
)

if host_machine.cpu_family() == 'arm'
  add_project_arguments('-funwind-tables', language: 'c') # Elsewhere it is the default.
endif
if get_option('static_server')
  add_project_arguments('-DSONDE_STATIC_SERVER', language: 'c')
endif

# Headers are included by their path from here: "common/error.h", and generated ones too: "proto/cpu.pb-c.h".
root_include = include_directories('.')

threads_dep = dependency('threads')
# By name: the static libm links only into a static program, and -Dprefer_static would pick it for all.
math_dep = declare_dependency(link_args: '-lm')
libevent_dep = dependency('libevent_core', version: '>= 2.1')
protobuf_c_dep = dependency('libprotobuf-c')
sqlite_dep = dependency('sqlite3', version: get_option('host_tools') ? '>= 3.38' : '>= 3.31')
traceevent_dep = dependency('libtraceevent', include_type: 'system')
zstd_dep = dependency('libzstd')
mbedtls_dep = []
foreach name : ['mbedtls', 'mbedx509', 'mbedcrypto']
  # mbedTLS 2.28 installs no pkg-config files.
  described = dependency(name, method: 'pkg-config', required: false)
  mbedtls_dep += described.found() ? described : cc.find_library(name)
endforeach

subdir('common')
subdir('proto')
subdir('certs')
subdir('plugins')
subdir('server')
if get_option('host_tools')
  subdir('client')
endif
subdir('deploy')
if get_option('tests').allowed()
  subdir('tests')
endif

summary({'sonde (the host side)': get_option('host_tools'), 'tests': get_option('tests').allowed()}, bool_yn: true)
