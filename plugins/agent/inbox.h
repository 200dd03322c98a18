// The frame of a plugin whose programs use agent_post(): the hub, the loop, and the record that is being built.
#pragma once

#include "plugins/agent/hub.h"
#include "plugins/agent/message.h"
#include "proto/agent.pb-c.h"

struct inbox;

// One message, with its origin.
struct letter {
    Pb__ProgramThread *thread;
    void *process; // The plugin's state for that process.
    uint64_t time;
    bool follows_loss;
    struct bytes body; // Untrusted, and aligned to 8 bytes.
    uint32_t uid;
};

struct inbox_kind {
    enum agent_source source;
    const char *what;    // For messages: "frame timing".
    const char *library; // To preload.
    const char *needs;   // What a program must do: "use libcurl".
    size_t process_size; // Of the plugin's state for each process, which starts as zero.

    // Appends to `out` and adds to `events`, now or in `settle`. False for a message that makes no sense.
    bool (*read)(struct inbox *inbox, const struct letter *letter);

    // Optional. After the messages that a thread had waiting.
    void (*settle)(struct inbox *inbox);

    // Optional. For each process after each drain, and with a `now` of 0 at its end.
    void (*review)(struct inbox *inbox, Pb__ProgramThread *main_thread, void *process, uint64_t now);

    // Optional. For events from elsewhere: before each drain, and with a `now` of 0 at the end.
    void (*poll)(struct inbox *inbox, uint64_t now);
};

// The plugin's state starts with it.
struct inbox {
    const struct sonde_host *host;
    const struct inbox_kind *kind;
    struct agent_hub *hub; // NULL without inbox_open().
    VEC(struct inbox_process *) processes;
    struct buf out;
    uint32_t events; // In `out`.
    bool has_messages;
};

// In prepare, with `host` and `kind` set. `config` is what the programs' composers get.
struct sonde_error *inbox_open(struct inbox *inbox, struct bytes config, size_t ring_size, bool is_blocking);
void inbox_deinit(struct inbox *inbox);

// For probe: fails if the library to preload is missing.
struct sonde_error *inbox_probe(const struct inbox_kind *kind);

// Verbs.
int inbox_start(void *state);
int inbox_run(void *state);
int inbox_flush(void *state);
