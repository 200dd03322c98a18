// Files whose values come from a driver, which may ask hardware on a slow bus, or hang.
//
// They are read on another thread. One that takes too long keeps that thread, and the rest go on without it. From then
// on nobody waits for it: its answer counts for the sample after it has come.
#pragma once

#include <sonde/plugin.h>

#include "common/buf.h"
#include "common/error.h"
#include "common/vec.h"

struct node_answer {
    struct buf text;
    uint64_t time; // BOOTTIME nanoseconds.
    int error;     // An errno, or 0.
};

struct node {
    bool is_resting; // Set it to leave the node out of a sample.
    bool is_fresh;   // `answer` is a text, and of the latest nodes_read().
    struct node_answer answer;

    // The rest is private.
    const struct sonde_host *host;
    bool by_descriptor, is_noted;

    // Guarded by one lock. While `is_reading`, `fd` and `next` are the reading thread's.
    bool is_reading, has_next, is_slow, is_orphan;
    int fd;
    struct node_answer next;
    char path[];
};

VEC_TYPE(node_vec, struct node *)

// NULL without memory.
struct node *node_create(const struct sonde_host *host, const char *path);
void node_destroy(struct node *node);

// Takes over a descriptor for the next read. Such a node is never opened by its path, and may fail without a note.
void node_give(struct node *node, int fd);

// Asks each for a value. Tells the user, once for each, of those that fail or are slow.
struct sonde_error *nodes_read(const struct node_vec *nodes);

// The number that a fresh answer starts with. `node` may be NULL.
bool node_number(struct node *node, int64_t *value);

// Whether a fresh answer is that line. `node` may be NULL.
bool node_says(struct node *node, const char *line);

// The nodes of a plugin's sensors, which all live as long as it does. Set `host`, and leave the rest zero.
struct node_set {
    const struct sonde_host *host;
    struct node_vec nodes;
    bool failed; // Memory ran out.
};

// NULL if there is no such file and, with a note, if the server or its client may not read it.
struct node *node_set_add(struct node_set *set, const char *folder, const char *file);
void node_set_deinit(struct node_set *set);
