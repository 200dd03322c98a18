// Joins the tables that several devices print into one of each kind, with the device in front.
//
//     SCOPED(gather) gather = { 0 };
//     gather_init(&gather, sheet);
//     report_run(..., gather_sheet(&gather, device, repeat)); // For each device.
//     TRY(gather_print(&gather));
#pragma once

#include "common/sheet.h"

struct gathered_table {
    char *name, *title;
    struct buf columns, cells; // Terminated texts. In front of a cell is a byte that says whether it is a number.
    size_t width;
};

struct gather {
    struct sheet_tap tap;
    struct sheet *out, sheet, prefix;
    bool by_title; // Tables that differ only in their titles stay apart. Otherwise they keep what those share.
    VEC(struct gathered_table) tables;
    const char *device;
    uint32_t repeat;
    size_t current, column;
    bool failed;
};

void gather_init(struct gather *gather, struct sheet *out);
void gather_deinit(struct gather *gather);

// Where that device prints. With `repeat` 0 there is no such column.
struct sheet *gather_sheet(struct gather *gather, const char *device, uint32_t repeat);

// Prints the tables in the order in which they first came, and does not finish the sheet.
struct sonde_error *gather_print(struct gather *gather);
