// sonde record --detach: starts a recording on the device, and prints its name.
#pragma once

#include "client/cli/record/options.h"

// The remote must be open.
struct sonde_error *detach_recording(struct record_options *options);
