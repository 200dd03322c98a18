// What hiperf adds to a perf.data: the symbols that it met, and the stacks of --dedup_stack.
#pragma once

#include "client/analysis/input/perf/fields.h"
#include "client/analysis/track/stacks.h"
#include "common/stack/arch.h"
#include "common/stack/symbols.h"

struct hiperf_file {
    string_id build_id;
    uint64_t bias; // A file address less its offset in the file.
    struct symbol_table symbols;
};

// Starts as zero.
struct hiperf_tables {
    VEC(struct hiperf_file) files;
    struct map file_of_path;
    struct map nodes; // By pid and index.
    unsigned index_bits;
};

void hiperf_tables_deinit(struct hiperf_tables *tables);

// These give false for damage.
bool hiperf_read_symbols(struct hiperf_tables *tables, struct trace *trace, struct cursor data);
bool hiperf_read_stacks(struct hiperf_tables *tables, struct trace *trace, struct cursor data);

// NULL if it has none of that path.
const struct hiperf_file *hiperf_find_file(const struct hiperf_tables *tables, string_id path);

// Replaces `chain` with the call chain that a stack's id stands for, as a sample would have it.
void hiperf_expand_stack(const struct hiperf_tables *tables, uint32_t pid, uint64_t id, struct buf *chain);
