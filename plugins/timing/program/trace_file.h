// SONDE_TRACE_FILE: an .htrace that the program writes by itself.
//
// Each thread maps one record of sections-plugin at a time and fills in its events, so the file is whole at any moment.
#pragma once

#include "plugins/timing/rings.h"

struct section_event {
    enum sonde_trace_type type;
    struct bytes name, detail;
    int64_t value;
};

// False if the variable is not set. A failure is told on stderr.
bool trace_file_open(void);

// Not reentrant within a thread. `time` is BOOTTIME.
void trace_file_write(uint64_t time, const struct section_event *event);

// Events were lost, which the file cannot count. This says so on stderr, and leaves the file unfinished.
void trace_file_give_up(void);
