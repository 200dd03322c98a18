# The programs that benchmarks run, and what each links.
bench_programs = {
  'bare_tls': [common_dep, mbedtls_dep],
  'stream_client': [libsonde_dep, schema_dep],
  'unwind_speed': [unwind_dep],
}

foreach name, dependencies : bench_programs
  executable(name, name + '.c', dependencies: dependencies)
endforeach
