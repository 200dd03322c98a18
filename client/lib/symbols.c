#include <elfutils/libdwelf.h>
#include <fcntl.h>
#include <fnmatch.h>

#include "client/analysis/symbols/debug_search.h"
#include "client/analysis/symbols/demangle.h"
#include "client/analysis/symbols/store.h"
#include "client/lib/reader.h"
#include "common/stack/elf_symbols.h"

struct sonde_error *sonde_symbols_store(const struct sonde_reader *reader, const char *path, const char *output,
                                        size_t *ret_addresses, size_t *ret_modules)
{
    struct stored_symbols stored;
    TRY(symbols_store(reader->trace, path, output, &stored));
    *ret_addresses = stored.addresses;
    *ret_modules = stored.modules;
    return NULL;
}

char *sonde_demangle(const char *symbol)
{
    SCOPED(buf) spelled = { 0 };
    return demangle(symbol, &spelled) ? strdup(buf_string(&spelled)) : NULL;
}

struct lookup {
    const char *const *patterns;
    size_t count;
    sonde_symbol_callback *found;
    void *context;
    struct sonde_bytes build_id;
    struct buf spelled;
    struct sonde_error *err;
};

static bool matches(const char *pattern, const char *name, const char *spelled)
{
    if (fnmatch(pattern, name, 0) == 0 || (spelled && fnmatch(pattern, spelled, 0) == 0))
        return true;
    AUTO_FREE char *bare = spelled ? strndup(spelled, strcspn(spelled, "(")) : NULL;
    return bare && fnmatch(pattern, bare, 0) == 0;
}

static bool offer(void *context, const struct elf_definition *definition)
{
    struct lookup *lookup = context;
    const char *spelled = demangle(definition->name, &lookup->spelled) ? buf_string(&lookup->spelled) : NULL;
    for (size_t i = 0; !lookup->err && i < lookup->count; i++) {
        if (!matches(elf_skip_library(lookup->patterns[i]), definition->name, spelled))
            continue;
        struct sonde_symbol symbol = {
            i, definition->name, lookup->build_id, definition->address, definition->size, definition->type,
        };
        lookup->err = lookup->found(lookup->context, &symbol);
    }
    return !lookup->err;
}

static void look_in(struct lookup *lookup, const char *path)
{
    AUTO_FD fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    Elf *elf = fd < 0 ? NULL : elf_begin(fd, ELF_C_READ, NULL);
    const void *id;
    ssize_t size = elf ? dwelf_elf_gnu_build_id(elf, &id) : 0;
    if (size > 0) {
        lookup->build_id = (struct sonde_bytes){ id, (size_t)size };
        elf_each_definition(elf, offer, lookup);
    }
    elf_end(elf);
}

struct sonde_error *sonde_symbols_find(const char *const *symbol_paths, const char *const *patterns, size_t count,
                                       sonde_symbol_callback *found, void *context)
{
    AUTO(sonde_reader) empty = NULL;
    TRY(sonde_reader_create(&(struct sonde_reader_options){ sizeof(struct sonde_reader_options), symbol_paths },
                            &empty));
    SCOPED(debug_search) search = { 0 };
    debug_search_index(&search, empty->trace);
    struct lookup lookup = { patterns, count, found, context };
    if (empty->trace->failed)
        return sonde_error_no_memory();
    VEC_EACH(candidate, &search.candidates) {
        if (!lookup.err)
            look_in(&lookup, candidate->path);
    }
    buf_deinit(&lookup.spelled);
    return lookup.err;
}
