// hiprofiler's config for hiperf, as one of ours. Its command line is only parsed.
#pragma once

#include <sonde/plugin.h>

#include "common/error.h"
#include "proto/perf.pb-c.h"

// Free the result with message_destroy(). Options that have no meaning here get a note.
struct sonde_error *record_args_translate(const struct sonde_host *host, const Pb__HiperfPluginConfig *hiperf,
                                          Pb__PerfConfig **ret);
