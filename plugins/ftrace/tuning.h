// The numbers of a TracePluginConfig: their defaults and limits, and handing them to an instance.
#pragma once

#include <sonde/plugin.h>

#include "common/error.h"
#include "proto/ftrace.pb-c.h"

// Turns `config` into the one in effect, with a note for whatever is not as it was asked for.
struct sonde_error *tuning_resolve(Pb__TracePluginConfig *config, const struct sonde_host *host);

struct sonde_error *tuning_apply(const Pb__TracePluginConfig *config, int instance_fd);
