// Looks names up in the files of --symbols, for a device whose own files are stripped.
#pragma once

#include "common/error.h"
#include "common/vec.h"
#include "proto/timing.pb-c.h"

struct known_symbols {
    Pb__KnownSymbol **items;
    size_t count, capacity;
};

void known_symbols_deinit(struct known_symbols *known);

// `requests` are [LIB:]SYMBOL. Every build that has a match is named, and the device takes the one that it runs.
struct sonde_error *known_symbols_find(struct known_symbols *known, char *const *requests, size_t count);
