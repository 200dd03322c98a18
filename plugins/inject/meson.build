inject_machines = {'aarch64': 'machine_arm64.c', 'x86_64': 'machine_x86_64.c'}
inject_sources = files('image.c', 'variable.c')
if host_machine.cpu_family() in inject_machines
  inject_sources += files(
    'inject.c',
    'moment.c',
    'obstacles.c',
    'seccomp.c',
    'tracee.c',
    inject_machines[host_machine.cpu_family()],
  )
else
  inject_sources += files('unsupported.c')
endif
