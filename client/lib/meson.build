enroll_script = custom_target(input: 'enroll.sh', output: 'enroll.sh.inc', command: [quote_lines, '@INPUT@'], capture: true)
clock_fit_dep = declare_dependency(sources: files('clock_fit.c'), dependencies: public_headers_dep)

# Only what the version script lists is exported, and calls inside the library bind directly.
version_script = meson.current_source_dir() / 'libsonde.map'
libsonde = shared_library(
  'sonde',
  'api.c',
  'blocking.c',
  'capture.c',
  'certs.c',
  'check.c',
  'child.c',
  'client.c',
  'device.c',
  'device_clock.c',
  'dial.c',
  'diff.c',
  'download.c',
  'enroll.c',
  'inventory.c',
  'local_server.c',
  'reader.c',
  'recording.c',
  'report.c',
  'run.c',
  'symbols.c',
  'tally.c',
  'text.c',
  'writer.c',
  enroll_script,
  dependencies: [certs_dep, clock_fit_dep, viewer_dep, dependency('jansson')],
  link_whole: [analysis_lib, viewer_lib], # They have public functions that nothing here calls.
  link_args: ['-Wl,--version-script=' + version_script, '-Wl,-Bsymbolic-functions'],
  link_depends: version_script,
  soversion: 0,
  version: meson.project_version(),
  install: true,
)

# The interface hands out an event base and a database connection, so its users get those two libraries as well.
libsonde_dep = declare_dependency(link_with: libsonde, dependencies: [public_headers_dep, libevent_dep, sqlite_dep])
import('pkgconfig').generate(
  name: 'sonde',
  description: 'Records Linux devices through sonded, and analyses their traces',
  libraries: ['-L${libdir}', '-lsonde'],
  requires: [libevent_dep, sqlite_dep],
  variables: ['protodir=${prefix}' / get_option('datadir') / 'sonde/proto'],
)
