// The flags that choose what to record. Each family of flags is a file, source_NAME.c, and a row in sources.c.
#pragma once

#include <getopt.h>

#include "client/cli/record/plan.h"

struct source_family {
    const char *help;             // Lines in the style of the command's help.
    const struct option *options; // Long ones. `val` is the family's own number for it, from 0 to 63.
    bool by_default;              // It is recorded, if the device can, when no source is named.
    size_t state_size;            // `state` starts as that many zero bytes.

    // Any of its options turns the family on. `value` lives as long as the program.
    struct sonde_error *(*take_option)(void *state, int option, const char *value);
    // Adds its plugins. The plan has its targets by then. An error is one of usage.
    struct sonde_error *(*add_plugins)(void *state, struct plan *plan);
    void (*deinit)(void *state); // Optional.
};

struct source_choice {
    void *state;
    bool chosen;
    struct buf flags;          // Those that were given, as " --one --other".
    VEC(const char *) plugins; // That they have added. The names are the plan's.
};

struct sources {
    VEC(struct source_choice) choices; // One for each family.
    VEC(struct option) options;        // The command's own and every family's, for cli_next_option().
};

// `own`, and `more` unless it is NULL, are the command's other options, whose numbers must be below 0x2000.
struct sonde_error *sources_init(struct sources *sources, const struct option *own, const struct option *more);
void sources_deinit(struct sources *sources);

struct sonde_error *sources_take_option(struct sources *sources, int option, const char *value);
bool sources_any_chosen(const struct sources *sources);

// The chosen ones or, if the plan would otherwise have no plugin, the default set.
struct sonde_error *sources_add_plugins(struct sources *sources, struct plan *plan);

// Adds to the error of a plugin which flags have asked for it, since users know those and not its name.
struct sonde_error *sources_blame(const struct sources *sources, struct sonde_error *err);

void sources_print_help(void);
