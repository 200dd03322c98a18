#include "client/analysis/symbols/symbols.h"

#include "client/analysis/module.h"
#include "client/analysis/symbols/debug_file.h"
#include "client/analysis/symbols/debug_search.h"
#include "proto/symbols.pb-c.h"

struct module_symbols {
    bool searched;
    struct debug_file *file;
};

struct symbols {
    struct trace *trace;
    struct debug_search search;
    VEC(struct module_symbols) of_module;
    size_t files_found;
    struct line_vec found;

    struct line_vec stored;
    struct map stored_at; // The index of the first line, and in the low half their count.
};

extern const struct module symbols_module;

static uint64_t address_key(string_id path, string_id build_id, uint64_t address)
{
    return hash_u64(hash_u64((uint64_t)path << 32 | build_id) ^ address);
}

static struct debug_file *file_of(struct symbols *symbols, row_id module)
{
    struct trace *trace = symbols->trace;
    struct module_symbols *known = TRACE_SLOT(trace, &symbols->of_module, module);
    if (!known || known->searched)
        return known ? known->file : NULL;
    known->searched = true;
    const char *path = debug_search_find(&symbols->search, trace, stacks_module_at(trace, module));
    AUTO(sonde_error) err = path ? debug_file_open(path, &known->file) : NULL;
    if (err)
        health_warn(trace, "symbols", "%s", err->message);
    symbols->files_found += known->file != NULL;
    return known->file;
}

struct source_lines symbols_lookup(struct trace *trace, const struct code_location *location)
{
    const struct code_module *module = stacks_module_at(trace, location->module);
    if (!module->path || (module->kind != MODULE_USER && module->kind != MODULE_UNREAD))
        return (struct source_lines){ 0 };
    struct symbols *symbols = trace_module(trace, &symbols_module);
    struct debug_file *file = trace->options.symbol_paths.count ? file_of(symbols, location->module) : NULL;
    uint64_t address = location->address;
    symbols->found.count = 0;
    if (file && (module->kind == MODULE_USER || debug_file_address_of(file, address, &address)))
        debug_file_lookup(file, trace, address, &symbols->found);
    const uint64_t *range =
        map_find(&symbols->stored_at, address_key(module->path, module->build_id, location->address));
    if (range && (!symbols->found.count || !symbols->found.items[symbols->found.count - 1].line))
        return (struct source_lines){ symbols->stored.items + (*range >> 32), (uint32_t)*range };
    return (struct source_lines){ symbols->found.items, symbols->found.count };
}

static bool store_address(struct symbols *symbols, const Pb__SymbolizedModule *module,
                          const Pb__SymbolizedAddress *address, uint64_t key)
{
    struct trace *trace = symbols->trace;
    size_t first = symbols->stored.count, count = address->n_functions;
    if (!count || count > MAX_INLINE_DEPTH || address->n_files != count || address->n_lines != count)
        return false;
    for (size_t i = 0; i < count; i++) {
        if (address->functions[i] >= module->n_strings || address->files[i] >= module->n_strings)
            return false;
        struct source_line line = { trace_intern_string(trace, module->strings[address->functions[i]]),
                                    trace_intern_string(trace, module->strings[address->files[i]]), address->lines[i] };
        trace->failed |= !vec_push(&symbols->stored, line);
    }
    trace->failed = trace->failed || !map_put(&symbols->stored_at, key, (uint64_t)first << 32 | count);
    return true;
}

static bool symbols_decode(void *state, struct delivery *delivery)
{
    struct symbols *symbols = state;
    struct trace *trace = symbols->trace;
    AUTO_PB(Pb__SymbolizedModule) module = NULL;
    if (!payload_unpack(trace, delivery->record.payload, &pb__symbolized_module__descriptor, &module))
        return false;
    string_id path = trace_intern_string(trace, module->path), build_id = trace_intern_string(trace, module->build_id);
    for (size_t i = 0; i < module->n_addresses; i++)
        if (!store_address(symbols, module, module->addresses[i],
                           address_key(path, build_id, module->addresses[i]->address)))
            return false;
    return true;
}

static void symbols_init(void *state, struct trace *trace)
{
    ((struct symbols *)state)->trace = trace;
}

static void symbols_finish(void *state)
{
    struct symbols *symbols = state;
    if (symbols->of_module.count && !symbols->files_found)
        health_warn(symbols->trace, "symbols",
                    "no file under --symbols has symbols and the build id or debuglink of a module of this trace; "
                    "the table stack_module lists those");
}

static void symbols_deinit(void *state)
{
    struct symbols *symbols = state;
    VEC_EACH(known, &symbols->of_module)
        debug_file_destroy(known->file);
    vec_deinit(&symbols->of_module);
    vec_deinit(&symbols->found);
    vec_deinit(&symbols->stored);
    map_deinit(&symbols->stored_at);
    debug_search_deinit(&symbols->search);
}

const struct module symbols_module = {
    .state_size = sizeof(struct symbols),
    .init = symbols_init,
    .deinit = symbols_deinit,
    .plugins = { RECORD_SYMBOLS },
    .decode = symbols_decode,
    .finish = symbols_finish,
};
