// Looks for the requested names in the files that a target maps, as they appear.
#pragma once

#include "plugins/perf/tasks.h"
#include "plugins/probe/binary.h"

enum {
    MAX_REQUESTS = 64, // One bit each.
};

struct match {
    const struct sonde_target *target;
    uint32_t request;
    const struct binary *binary; // NULL for a request without a symbol, and so is `definition`.
    const struct elf_definition *definition;
    bool is_taken; // The answer: whether it was of the wanted kind.
};

// What is known of one target since its last exec.
struct subject {
    int32_t pid;
    uint64_t start_time;
    uint32_t version; // Of the address space that was searched.
    uint64_t found;   // Requests, by bit.
    uint64_t closed;  // Those for which no further file is searched.
    struct map searched;
};

struct search {
    // Set by the plugin.
    const char *noun;                   // "function" or "variable"
    bool takes_one;                     // A request ends with its first match.
    const char *requests[MAX_REQUESTS]; // [LIB:]SYMBOL, or "".
    uint32_t count;
    Pb__KnownSymbol *const *known;
    size_t known_count;
    struct sonde_error *(*place)(struct search *search, struct match *match);

    VEC(struct subject) subjects;
    uint64_t ever_found;
};

void search_deinit(struct search *search);

// Places what matches in files that are new. `*is_settled` says that no later file can add anything.
struct sonde_error *search_update(struct search *search, struct perf_tasks *tasks, const struct sonde_target *target,
                                  bool *is_settled);

// Once the target has its libraries: a name that is not there is an error, but its LIB may still be loaded later.
struct sonde_error *search_check(const struct search *search, struct perf_tasks *tasks, int32_t pid);

// After an exec or an exit.
void search_forget(struct search *search, int32_t pid);
