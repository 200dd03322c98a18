// Brings the table of processes in line with /proc.
#pragma once

#include "plugins/sysevent/processes.h"

enum scan {
    SCAN_FIRST,  // Reports nothing.
    SCAN_REPAIR, // After the connector has lost messages. Reports nothing: they are counted as lost.
    SCAN_CHANGES // In place of the connector.
};

void scan_processes(struct processes *processes, enum scan scan);
