# test_NAME.c, and what it links.
unit_tests = {
  'containers': [common_dep],
  'pb': [proto_dep],
  'procfs': [common_dep],
  'text': [common_dep],
  'textproto': [proto_dep],
}

foreach name, dependencies : unit_tests
  test(name, executable('test_' + name, 'test_' + name + '.c', dependencies: [cmocka_dep, dependencies]), timeout: 120)
endforeach
