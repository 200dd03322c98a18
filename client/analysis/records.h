// Routes records to their modules and keeps each source's accounts. trace_add_record() is the way in.
#pragma once

#include "client/analysis/trace.h"
#include "proto/record.h"

// The same for a record that is decoded already.
void records_add(struct trace *trace, const struct record *record);

// Stops waiting for the trace's clocks.
void records_release(struct trace *trace);

// Whether some module decodes the records of that plugin.
bool records_are_decoded(struct bytes name);
