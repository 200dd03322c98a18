certs_sources = ['certs.c']
certs_dependencies = [common_dep]
# A device only checks certificates. It never makes one.
if get_option('host_tools')
  certs_sources += ['authority.c', 'credential.c']
  certs_dependencies += mbedtls_dep
endif
certs_lib = static_library('sonde-certs', certs_sources, dependencies: certs_dependencies)
certs_dep = declare_dependency(link_with: certs_lib, dependencies: certs_dependencies)
