#include "client/cli/record/known_symbols.h"

#include <elfutils/libdwelf.h>
#include <fcntl.h>
#include <fnmatch.h>

#include "client/analysis/symbols/debug_search.h"
#include "client/analysis/symbols/demangle.h"
#include "client/cli/trace_files.h"
#include "common/stack/elf_symbols.h"
#include "proto/message.h"

enum {
    MAX_KNOWN = 4096
};

struct lookup {
    struct known_symbols *known;
    char *const *requests;
    size_t count;
    struct bytes build_id;
    struct buf spelled;
    struct sonde_error *err;
};

void known_symbols_deinit(struct known_symbols *known)
{
    VEC_EACH(symbol, known)
        free(*symbol);
    vec_deinit(known);
}

static struct sonde_error *add(struct lookup *lookup, size_t request, const struct elf_definition *definition)
{
    if (lookup->known->count == MAX_KNOWN)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "'%s' matches too many names under --symbols; narrow either",
                                  lookup->requests[request]);
    size_t name_size = strlen(definition->name), id_size = lookup->build_id.size;
    Pb__KnownSymbol *symbol = malloc(sizeof *symbol + id_size + name_size);
    if (!symbol || !vec_push(lookup->known, symbol)) {
        free(symbol);
        return sonde_error_no_memory();
    }
    pb__known_symbol__init(symbol);
    symbol->request = (uint32_t)request;
    symbol->build_id = (ProtobufCBinaryData){ id_size, memcpy(symbol + 1, lookup->build_id.data, id_size) };
    symbol->name = (ProtobufCBinaryData){ name_size, symbol->build_id.data + id_size };
    memcpy(symbol->name.data, definition->name, symbol->name.len);
    symbol->address = definition->address;
    symbol->size = definition->size;
    symbol->elf_type = definition->type;
    return NULL;
}

// A C++ name matches as it is mangled, as it is spelled, and without its parameters.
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
        if (matches(elf_skip_library(lookup->requests[i]), definition->name, spelled))
            lookup->err = add(lookup, i, definition);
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
        lookup->build_id = (struct bytes){ id, (size_t)size };
        elf_each_definition(elf, offer, lookup);
    }
    elf_end(elf);
}

struct sonde_error *known_symbols_find(struct known_symbols *known, char *const *requests, size_t count)
{
    if (!trace_files_options()->symbol_paths.count)
        return NULL;
    AUTO(trace) empty = NULL;
    TRY(trace_create(&empty));
    empty->options = *trace_files_options();
    SCOPED(debug_search) search = { 0 };
    debug_search_index(&search, empty);
    struct lookup lookup = { known, requests, count, .err = empty->failed ? sonde_error_no_memory() : NULL };
    VEC_EACH(candidate, &search.candidates) {
        if (!lookup.err)
            look_in(&lookup, candidate->path);
    }
    buf_deinit(&lookup.spelled);
    return lookup.err;
}
