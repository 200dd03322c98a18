fake_host_dep = declare_dependency(
  link_with: static_library('fake-host', 'fake_host.c', dependencies: [cmocka_dep, plugins_dep]),
  dependencies: plugins_dep,
)

# test_NAME.c, and what it links.
unit_tests = {
  'address': [proto_dep],
  'containers': [common_dep],
  'cpu_plugin': [fake_host_dep],
  'diskio_plugin': [fake_host_dep],
  'frame': [proto_dep],
  'ftrace_pages': [fake_host_dep],
  'htrace_hash': [proto_dep],
  'memory_plugin': [fake_host_dep],
  'network_plugin': [fake_host_dep],
  'outbox': [server_dep],
  'pb': [proto_dep],
  'perf_plugin': [fake_host_dep],
  'process_plugin': [fake_host_dep],
  'procfs': [common_dep],
  'rule': [proto_dep],
  'symbols': [stack_dep],
  'text': [common_dep],
  'textproto': [proto_dep],
  'unwind': [stack_dep],
}

if nghttp2_dep.found()
  unit_tests += {'grpc_wire': [server_dep]}
endif
if get_option('host_tools')
  unit_tests += {'clock_fit': [clock_fit_dep, common_dep]}
  unit_tests += {'importer': [analysis_dep]}
  unit_tests += {'library': [libsonde_dep, common_dep]}
  unit_tests += {'tls': [certs_dep, proto_dep]}
  unit_tests += {'top': [top_dep, proto_dep]}
  unit_tests += {'jsonl': [analysis_dep]}
endif

foreach name, dependencies : unit_tests
  test(name, executable('test_' + name, 'test_' + name + '.c', dependencies: [cmocka_dep, dependencies]), timeout: 120)
endforeach
