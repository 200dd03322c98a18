// What the library's own files do with a recording, besides sonde/recording.h.
#pragma once

#include <sonde/recording.h>

#include "proto/record.h"

// Counts a record that the adopted session's earlier client has stored, so that the stream goes on behind it.
struct sonde_error *recording_replay(struct sonde_recording *recording, const struct record *record,
                                     struct bytes encoded);
