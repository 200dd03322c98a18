certs_sources = ['certs.c', 'credential.c']
certs_dependencies = [common_dep, mbedtls_dep]
if get_option('host_tools')
  certs_sources += 'authority.c'
endif
certs_lib = static_library('sonde-certs', certs_sources, dependencies: certs_dependencies)
certs_dep = declare_dependency(link_with: certs_lib, dependencies: certs_dependencies)
