esbuild = find_program('esbuild')
viewer_script = custom_target(
  input: 'page/main.ts',
  output: 'viewer.js',
  command: [esbuild, '@INPUT@', '--bundle', '--target=es2020', '--log-level=warning', '--outfile=@OUTPUT@'],
  depend_files: files(
    'page/app.ts',
    'page/colors.ts',
    'page/dom.ts',
    'page/format.ts',
    'page/header.ts',
    'page/model/counter.ts',
    'page/model/ingest.ts',
    'page/model/lane.ts',
    'page/model/profile.ts',
    'page/model/slice_stats.ts',
    'page/model/stacks.ts',
    'page/model/trace.ts',
    'page/panels/details.ts',
    'page/panels/diff.ts',
    'page/panels/flame.ts',
    'page/panels/health.ts',
    'page/panels/panels.ts',
    'page/panels/profile_bar.ts',
    'page/panels/rules.ts',
    'page/panels/sql.ts',
    'page/panels/statistics.ts',
    'page/panels/table.ts',
    'page/source.ts',
    'page/state.ts',
    'page/timeline/describe.ts',
    'page/timeline/input.ts',
    'page/timeline/layout.ts',
    'page/timeline/navigate.ts',
    'page/timeline/overlays.ts',
    'page/timeline/overview.ts',
    'page/timeline/paint.ts',
    'page/timeline/timeline.ts',
  ),
)
viewer_includes = []
foreach asset : [[viewer_script, 'viewer.js'], [files('page/style.css'), 'style.css']]
  viewer_includes += custom_target(
    input: asset[0],
    output: asset[1] + '.inc',
    command: [quote_lines, '@INPUT@'],
    capture: true,
  )
endforeach

viewer_dependencies = [analysis_dep, dependency('libevent_extra')]
viewer_lib = static_library(
  'sonde-viewer',
  viewer_includes,
  'diff.c',
  'export.c',
  'feed.c',
  'http.c',
  'json.c',
  'page.c',
  'viewer.c',
  dependencies: viewer_dependencies,
)
viewer_dep = declare_dependency(link_with: viewer_lib, dependencies: viewer_dependencies)
