// What sections-plugin and calls-plugin have in common: they turn the rings of a hub into timing records.
#pragma once

#include "plugins/agent/hub.h"
#include "plugins/support/timing_writer.h"

struct translator;

// The start of a plugin's own state for one thread.
struct translated_thread {
    struct timing_thread timing;
    struct agent_process *process;
};

struct translator_kind {
    enum agent_source source;
    const char *what;
    const char *requirement; // What a program needs, as in "It must be ...".
    const char *filter_hint;
    size_t thread_size;
    uint32_t judges; // As for triggers_init().

    // Encodes whole records until the writer is full or one is cut off. Gives the bytes that it has used, or -1 if
    // they make no sense.
    ssize_t (*translate)(struct translator *translator, struct translated_thread *thread, struct bytes records);
};

// It is the first member of a plugin's state, so the verbs below can be the plugin's own.
struct translator {
    const struct sonde_host *host;
    const struct translator_kind *kind;
    struct agent_hub *hub;
    struct timing_writer writer;
    bool has_records, has_events; // From programs, and past the filters.
    uint64_t delay; // How far the watermark stays behind, for events that were stamped but not yet written.
};

// `config` is for the programs. Call translator_deinit() even if this fails.
struct sonde_error *translator_init(struct translator *translator, const struct sonde_host *host,
                                    const struct translator_kind *kind, struct bytes config, uint32_t thread_buffer_kb);
void translator_deinit(struct translator *translator);

int translator_start(void *state);
int translator_run(void *state);
int translator_flush(void *state);
