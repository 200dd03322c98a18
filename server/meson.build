subdir('grpc')

server_dependencies = [certs_dep, plugins_dep, proto_dep, sqlite_dep, cc.find_library('dl', required: false)]
server_dependencies += nghttp2_dep
server_lib = static_library(
  'sonde-server',
  'buffer/bell.c',
  'buffer/feed.c',
  'buffer/journal.c',
  'buffer/outbox.c',
  'buffer/ring.c',
  'buffer/snapshot.c',
  'device.c',
  'lease/file.c',
  'lease/leases.c',
  'net/connection.c',
  'net/frames.c',
  'net/listener.c',
  'net/trust.c',
  'notify.c',
  'plugin/host.c',
  'plugin/log_files.c',
  'plugin/registry.c',
  'plugin/source.c',
  'plugin/strays.c',
  'plugin/targets.c',
  'plugin/timebase.c',
  'policy.c',
  'relay.c',
  'rpc/device_methods.c',
  'rpc/dispatch.c',
  'rpc/errand.c',
  'rpc/fetch.c',
  'rpc/lease_methods.c',
  'rpc/list_sessions.c',
  'rpc/probe.c',
  'rpc/revoke.c',
  'rpc/save_snapshot.c',
  'rpc/session_methods.c',
  'rpc/store_methods.c',
  'rpc/subscribe.c',
  'server.c',
  'session/command.c',
  'session/describe.c',
  'session/exit_watch.c',
  'session/lifecycle.c',
  'session/offline.c',
  'session/request.c',
  'session/session.c',
  'session/sessions.c',
  'session/triggers.c',
  'settings.c',
  'state_file.c',
  'store/catalog.c',
  'store/flight.c',
  'store/folder.c',
  'store/history.c',
  'store/names.c',
  'store/parts.c',
  'store/recorder.c',
  'store/recovery.c',
  'store/repair.c',
  'store/store.c',
  'store/worker.c',
  grpc_sources,
  dependencies: server_dependencies,
)
server_dep = declare_dependency(link_with: server_lib, dependencies: server_dependencies)

static_link_args = []
if get_option('static_server')
  assert(get_option('prefer_static'), '-Dstatic_server=true needs -Dprefer_static=true')
  # Debian's compiler for 32-bit ARM takes -static-pie, and makes a dynamic program all the same.
  static_link_args = [host_machine.cpu_family() == 'arm' ? '-static' : '-static-pie', '-Wl,--gc-sections']
endif
sonded = executable(
  'sonded',
  'main.c',
  dependencies: server_dep,
  link_args: static_link_args,
  install: true,
  install_tag: 'server',
)
