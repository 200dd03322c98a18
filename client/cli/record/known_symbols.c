#include "client/cli/record/known_symbols.h"

#include "client/cli/trace_files.h"

enum {
    MAX_KNOWN = 4096
};

struct lookup {
    struct known_symbols *known;
    char *const *requests;
};

void known_symbols_deinit(struct known_symbols *known)
{
    VEC_EACH(symbol, known)
        free(*symbol);
    vec_deinit(known);
}

static struct sonde_error *add(void *context, const struct sonde_symbol *definition)
{
    struct lookup *lookup = context;
    if (lookup->known->count == MAX_KNOWN)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "'%s' matches too many names under --symbols; narrow either",
                                  lookup->requests[definition->pattern]);
    size_t name_size = strlen(definition->name), id_size = definition->build_id.size;
    Pb__KnownSymbol *symbol = malloc(sizeof *symbol + id_size + name_size);
    if (!symbol || !vec_push(lookup->known, symbol)) {
        free(symbol);
        return sonde_error_no_memory();
    }
    pb__known_symbol__init(symbol);
    symbol->request = (uint32_t)definition->pattern;
    symbol->build_id = (ProtobufCBinaryData){ id_size, memcpy(symbol + 1, definition->build_id.data, id_size) };
    symbol->name = (ProtobufCBinaryData){ name_size, symbol->build_id.data + id_size };
    memcpy(symbol->name.data, definition->name, symbol->name.len);
    symbol->address = definition->address;
    symbol->size = definition->size;
    symbol->elf_type = definition->elf_type;
    return NULL;
}

struct sonde_error *known_symbols_find(struct known_symbols *known, char *const *requests, size_t count)
{
    const char *const *paths = trace_files_options()->symbol_paths;
    return paths ? sonde_symbols_find(paths, (const char *const *)requests, count, add,
                                      &(struct lookup){ known, requests })
                 : NULL;
}
