executable('replay', 'replay.c', dependencies: stack_dep)
