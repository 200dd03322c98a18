// The processes that one plugin instance may look at: pinned against pid reuse, and checked anew on every use.
// A set belongs to its plugin's thread, because reading /proc can block.
#pragma once

#include <sonde/plugin.h>

#include "server/policy.h"

struct targets;

// `grant` must outlive the set.
struct sonde_error *targets_create(const char *root, const struct grant *grant, struct targets **ret);
void targets_destroy(struct targets *targets);

enum target_origin {
    TARGET_OF_PLUGIN,  // From the plugin's own config. These come first.
    TARGET_OF_SESSION, // From SessionTarget.
    TARGET_HELD,       // The command of a local client.
    TARGET_LAUNCHED,   // The server's own child.
};

struct sonde_error *targets_add_pid(struct targets *targets, int32_t pid, enum target_origin origin);
struct sonde_error *targets_add_name(struct targets *targets, const char *name, bool wait, enum target_origin origin);

bool targets_were_asked_for(const struct targets *targets);

// The next refresh looks for names, however recent the last one was.
void targets_rescan(struct targets *targets);

// Drops those that have ended and looks for new ones by name. `revoked` gets the pid of one that is no longer
// permitted, or 0. The array is valid until the next call.
size_t targets_refresh(struct targets *targets, const struct sonde_target *const **list, int32_t *revoked);
