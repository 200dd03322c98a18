executable('inject', 'inject.c', dependencies: plugins_dep)
