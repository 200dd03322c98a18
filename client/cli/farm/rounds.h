// The warm-ups and repeats of a run. In each, every device prepares, all start together, and each ends by itself.
#pragma once

#include "client/cli/farm/manifest.h"

// Records what the manifest lacks. `patience` is how long devices that are ready wait for the next. A device's failure
// goes into the manifest; an error is this machine's.
struct sonde_error *rounds_record(struct fleet *fleet, struct manifest *manifest, uint64_t patience);
