nghttp2_dep = dependency('libnghttp2', version: '>= 1.40', required: get_option('grpc'))
if nghttp2_dep.found()
  grpc_sources = files('channel.c', 'door.c', 'health.c', 'reflection.c', 'request.c', 'response.c', 'wire.c')
  grpc_sources += custom_target(
    'embedded_schemas',
    input: [schema_files, 'schema/health.proto', 'schema/reflection.proto'],
    output: 'embedded_schemas.c',
    command: [find_program('embed-schemas'), '@OUTPUT@', '@INPUT@'],
  )
else
  grpc_sources = files('absent.c')
endif
summary('gRPC', nghttp2_dep.found(), bool_yn: true)
