// Names from the host's debug files.
#ifndef SONDE_SYMBOLS_H
#define SONDE_SYMBOLS_H

#include <sonde/reader.h>

// Writes the .htrace `path`, which `reader` has opened with symbol_paths, to `output` together with what they said, so
// that it needs them no longer. `output` may be `path`; it is replaced in one step, or not at all.
SONDE_FALLIBLE struct sonde_error *sonde_symbols_store(const struct sonde_reader *reader, const char *path,
                                                       const char *output, size_t *ret_addresses, size_t *ret_modules);

// What a KnownSymbol of timing.proto needs, for a device whose own files are stripped.
struct sonde_symbol {
    size_t pattern; // The index of the one that it matches.
    const char *name;
    struct sonde_bytes build_id;
    uint64_t address, size;
    uint32_t elf_type;
};

// `symbol` is valid until it returns. An error ends the search, which then gives it.
typedef struct sonde_error *sonde_symbol_callback(void *context, const struct sonde_symbol *symbol);

// Finds the definitions that match `patterns`, each [LIB:]GLOB, in every build under `symbol_paths`, which ends with
// NULL. A C++ name matches as it is mangled, as it is spelled, and without its parameters.
SONDE_FALLIBLE struct sonde_error *sonde_symbols_find(const char *const *symbol_paths, const char *const *patterns,
                                                      size_t count, sonde_symbol_callback *found, void *context);

// A C++ or Rust symbol as its source spells it. NULL if it is not mangled; otherwise free() it.
SONDE_API char *sonde_demangle(const char *symbol);

#endif
