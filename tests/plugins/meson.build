# This folder of the build tree serves as a --plugin-dir.
test_plugins = {
  'faulty': files('faulty.c'),
  'numbers': files('../../plugins/example/numbers.c'),
}

foreach name, source : test_plugins
  shared_module(name, source, name_prefix: '', dependencies: plugin_abi_dep)
endforeach
