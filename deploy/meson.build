programs = [sonded]
if get_option('host_tools')
  subdir('demo')
  programs += sonde
endif

# Man pages and completion come from the programs' own --help.
if not meson.is_cross_build()
  meson.add_install_script('manual/install.py', meson.project_version(), get_option('datadir'), programs, install_tag: 'man')
endif
