// --probe and --watch: functions and variables of programs as they are.
#include <errno.h>

#include "client/cli/record/known_symbols.h"
#include "client/cli/record/sources.h"

enum {
    PROBE,
    WATCH,

    MAX_NAMES = 64,
};

struct names {
    char *functions[MAX_NAMES];
    Pb__WatchConfig__Watch watches[MAX_NAMES]; // They own their symbols.
    size_t function_count, watch_count;
};

static void deinit(void *state)
{
    struct names *names = state;
    for (size_t i = 0; i < names->watch_count; i++)
        free(names->watches[i].symbol);
}

// Decimal, or hexadecimal after "0x".
static bool parse_number(const char *text, uint64_t *ret)
{
    char *end;
    errno = 0;
    uint64_t number = strtoull(text, &end, strncmp(text, "0x", 2) == 0 ? 16 : 10);
    if (*text < '0' || *text > '9' || *end || errno)
        return false;
    *ret = number;
    return true;
}

// Takes `mark` and a number off the end of `text`, if it has them.
static bool cut_number(char *text, char mark, uint64_t *ret)
{
    char *found = strrchr(text, mark);
    if (!found || !parse_number(found + 1, ret))
        return false;
    *found = 0;
    return true;
}

static struct sonde_error *take_watch(struct names *names, const char *value)
{
    char *symbol = strdup(value);
    if (!symbol)
        return sonde_error_no_memory();
    Pb__WatchConfig__Watch *watch = &names->watches[names->watch_count++];
    pb__watch_config__watch__init(watch);
    watch->name = (char *)value;
    watch->symbol = symbol;
    uint64_t size = 0;
    if (cut_number(symbol, '/', &size) && size != 1 && size != 2 && size != 4 && size != 8)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "a watchpoint covers 1, 2, 4 or 8 bytes");
    watch->size = (uint32_t)size;
    cut_number(symbol, '+', &watch->offset);
    uint64_t address;
    if (!*symbol)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "it takes [LIB:]SYMBOL[+OFFSET][/SIZE] or ADDRESS[/SIZE]");
    if (parse_number(symbol, &address)) {
        watch->offset += address;
        *symbol = 0;
    }
    return NULL;
}

static struct sonde_error *take_option(void *state, int option, const char *value)
{
    struct names *names = state;
    if ((option == WATCH ? names->watch_count : names->function_count) == MAX_NAMES)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "it can be given at most %d times", MAX_NAMES);
    if (option == WATCH)
        return take_watch(names, value);
    names->functions[names->function_count++] = (char *)value;
    return NULL;
}

static struct sonde_error *add_probes(struct names *names, struct plan *plan)
{
    SCOPED(known_symbols) known = { 0 };
    TRY(known_symbols_find(&known, names->functions, names->function_count));
    Pb__ProbeConfig config = PB__PROBE_CONFIG__INIT;
    config.functions = names->functions;
    config.n_functions = names->function_count;
    config.known = known.items;
    config.n_known = known.count;
    return plan_add_plugin(plan, "probe-plugin", 0, &config.base);
}

static struct sonde_error *add_watches(struct names *names, struct plan *plan)
{
    Pb__WatchConfig__Watch *watches[MAX_NAMES];
    char *symbols[MAX_NAMES];
    for (size_t i = 0; i < names->watch_count; i++) {
        watches[i] = &names->watches[i];
        symbols[i] = watches[i]->symbol;
    }
    SCOPED(known_symbols) known = { 0 };
    TRY(known_symbols_find(&known, symbols, names->watch_count));
    Pb__WatchConfig config = PB__WATCH_CONFIG__INIT;
    config.watches = watches;
    config.n_watches = names->watch_count;
    config.known = known.items;
    config.n_known = known.count;
    return plan_add_plugin(plan, "watch-plugin", 0, &config.base);
}

static struct sonde_error *add_plugins(void *state, struct plan *plan)
{
    struct names *names = state;
    if (!plan_has_target(plan) && !plan->from_file)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "--probe and --watch need --pid, --process or a command");
    if (names->function_count)
        TRY(add_probes(names, plan));
    return names->watch_count ? add_watches(names, plan) : NULL;
}

const struct source_family probe_family = {
    .help = "  --probe [LIB:]SYMBOL  entry and exit of the functions that match, through uprobes; repeats\n"
            "  --watch VARIABLE      each write to [LIB:]SYMBOL[+OFFSET][/SIZE] or ADDRESS[/SIZE]; repeats\n",
    .options =
        (const struct option[]){
            { "probe", required_argument, NULL, PROBE },
            { "watch", required_argument, NULL, WATCH },
            { 0 },
        },
    .state_size = sizeof(struct names),
    .take_option = take_option,
    .add_plugins = add_plugins,
    .deinit = deinit,
};
