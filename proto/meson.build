schemas = [
  'agent',
  'cpu',
  'diskio',
  'ftrace',
  'gpu',
  'hidump',
  'hilog',
  'hisysevent',
  'leases',
  'memory',
  'native_hook',
  'network',
  'network_profiler',
  'perf',
  'process',
  'recordings',
  'service',
  'sonde',
  'sonded',
  'stack',
  'timing',
  'symbols',
  'xpower',
]
schema_files = []
schema_outputs = []
foreach schema : schemas
  schema_files += files('schema' / schema + '.proto')
  schema_outputs += [schema + '.pb-c.c', schema + '.pb-c.h']
endforeach
find_program('protoc-c')
schema_code = custom_target(
  'schemas',
  input: schema_files,
  output: schema_outputs,
  command: [find_program('generate-c'), '@OUTDIR@', '@INPUT@'],
)
schema_headers = []
foreach index : range(schemas.length())
  schema_headers += schema_code[2 * index + 1]
endforeach
install_data(schema_files, install_dir: get_option('datadir') / 'sonde' / 'proto')

# The generated code and generic helpers for it: what anybody could make from the installed schemas.
schema_dependencies = [common_dep, protobuf_c_dep]
schema_lib = static_library('sonde-schema', schema_code, 'message.c', 'pb.c', 'plugin_schemas.c', dependencies: schema_dependencies)
schema_dep = declare_dependency(link_with: schema_lib, sources: schema_headers, dependencies: schema_dependencies)

proto_dependencies = [schema_dep, libevent_dep, mbedtls_dep, zstd_dep]
proto_lib = static_library(
  'sonde-proto',
  'address.c',
  'frame.c',
  'htrace.c',
  'htrace_hash.c',
  'htrace_reader.c',
  'htrace_writer.c',
  'link.c',
  'record.c',
  'rule.c',
  'rule_parser.c',
  'session_config.c',
  'text_lexer.c',
  'text_tree.c',
  'textproto.c',
  'textproto_print.c',
  'tls.c',
  'tls_context.c',
  'tls_refusal.c',
  dependencies: proto_dependencies,
)
proto_dep = declare_dependency(link_with: proto_lib, dependencies: proto_dependencies)
