// One file's symbols and DWARF, by address.
#pragma once

#include "client/analysis/symbols/symbols.h"

enum {
    MAX_INLINE_DEPTH = 128
};

struct debug_file;

struct sonde_error *debug_file_open(const char *path, struct debug_file **ret);
void debug_file_destroy(struct debug_file *file);
DEFINE_AUTO(debug_file)

// False unless this file has the code at `offset`, which a separate debug file has not.
bool debug_file_address_of(const struct debug_file *file, uint64_t offset, uint64_t *address);

// Fills the empty `lines` as struct source_lines describes. It stays empty if the file knows nothing of the address.
void debug_file_lookup(struct debug_file *file, struct trace *trace, uint64_t address, struct line_vec *lines);
