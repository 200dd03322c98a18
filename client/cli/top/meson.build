# The parts that do no I/O.
top_dep = declare_dependency(
  link_with: static_library(
    'top',
    'canvas.c',
    'figures.c',
    'keys.c',
    'listing.c',
    'model.c',
    'panels.c',
    'tasks.c',
    'widgets.c',
    dependencies: [schema_dep, public_headers_dep],
  ),
  dependencies: [schema_dep, public_headers_dep],
)
