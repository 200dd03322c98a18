// Reads back what a recording's file says about itself, and mends one that was never finished.
#pragma once

#include "common/error.h"
#include "proto/sonde.pb-c.h"

struct trace_facts {
    Pb__SessionHeader *header; // NULL if it has none.
    Pb__JournalEntry *stopped; // NULL unless the recording has been closed in this file.
    uint64_t end;              // BOOTTIME of its last record.
    uint64_t dropped_bytes;    // That the repair has cut off.
};

void trace_facts_deinit(struct trace_facts *facts);

// `fd` is open for reading and writing. An unfinished file is cut behind its last whole record, and gets the header
// of a finished one. It still reads as cut, because its sources lack their last word.
struct sonde_error *trace_examine_and_repair(int fd, const char *name, struct trace_facts *facts);

// From the header alone.
bool trace_is_finished(int fd);
