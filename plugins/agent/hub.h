// The agent's counterpart in sonded. A plugin instance has one hub for each source, and uses it on its own thread.
//
// The hub invites the session's targets, admits them and their descendants, hands out rings, and copies what arrives
// into private memory. It reports dropped events to the host. What the bytes mean is the plugin's business.
//
//     prepare: agent_hub_create()    start: agent_hub_start()    flush: agent_hub_drain()
//     run:     while (agent_hub_wait(&hub, 1, deadline)) { TRY(agent_hub_drain(hub)); emit; watermark; }
//              agent_hub_finish(hub);
#pragma once

#include <sonde/plugin.h>

#include "common/buf.h"
#include "common/error.h"
#include "common/vec.h"
#include "plugins/agent/stamps.h"

// One thread's ring.
struct agent_stream {
    int32_t tid;
    char name[16];    // Valid UTF-8; it follows renames with a delay.
    struct buf data;  // Untrusted. Whole records, if the program is sound. The plugin removes what it has used.
    uint64_t dropped; // Events, so far.
    bool is_corrupt;  // The plugin sets it too. The hub then tells the user and closes the stream.
    void *user;
};

// One process between two execs.
struct agent_process {
    int32_t pid; // In our namespace.
    uint32_t uid;
    uint64_t start_time;
    int proc_fd, root_fd; // /proc/PID, and its root, which stays usable after its end. The latter may be -1.
    struct buf status;    // The text of /proc/PID/status when it joined.
    bool is_late;         // It was running before it was invited.
    bool is_forked;       // It began as a copy of its parent.
    bool has_loss;        // A stream has dropped events, was corrupt or was refused.
    VEC(struct agent_stream *) streams;
    void *user;
};

// All but `drain` are optional. An error ends the plugin.
struct agent_hub_calls {
    struct sonde_error *(*begin_process)(void *context, struct agent_process *process);

    // Some stream has data. Whatever was committed before the stamp `horizon` is there, so events below it can be
    // merged in order. It is UINT64_MAX when nothing will follow.
    struct sonde_error *(*drain)(void *context, struct agent_process *process, uint64_t horizon);

    // These two come after the last drain, also from agent_hub_destroy(), and free `user`.
    void (*end_stream)(void *context, struct agent_process *process, struct agent_stream *stream);
    void (*end_process)(void *context, struct agent_process *process);

    // Once for a target that was not launched and lacks the source's library. It is invited if it gets that later.
    struct sonde_error *(*lacks_agent)(void *context, const struct sonde_target *target);

    // Once for each target that is not launched and has the library, before it is invited.
    struct sonde_error *(*has_agent)(void *context, const struct sonde_target *target);
};

struct agent_hub_options {
    enum agent_source source;
    const char *what;    // For messages: "heap profiling".
    struct bytes config; // From 1 to AGENT_MAX_CONFIG bytes, which each writer finds in its ring. Copied.
    size_t ring_size;    // For each thread; rounded and clamped. 0: 4 MiB.
    bool is_blocking;    // A full ring makes its thread wait, for up to a second without progress.
    const struct agent_hub_calls *calls;
    void *context;
    bool in_pieces; // `drain` gets the start of each stream, and takes the rest with agent_stream_read_on().
};

struct agent_hub;

// In prepare, after authorize(). It puts the invitation into the launch environment.
struct sonde_error *agent_hub_create(const struct sonde_host *host, const struct agent_hub_options *options,
                                     struct agent_hub **ret);
void agent_hub_destroy(struct agent_hub *hub);
DEFINE_AUTO(agent_hub)

// Invites the running targets. Fails if another session has one of them for this source.
struct sonde_error *agent_hub_start(struct agent_hub *hub);

// The host's wait(), for at most AGENT_SOURCE_COUNT hubs: until a drain is due, or `deadline`.
bool agent_hub_wait(struct agent_hub *const *hubs, size_t count, uint64_t deadline);

// Answers requests, copies every ring and calls the plugin; now and then it looks for new targets and for ends.
struct sonde_error *agent_hub_drain(struct agent_hub *hub);

// In `drain`: appends the next piece to `data`, which may end inside a record. False if there is none in this drain.
// So the copy of a thread's ring stays small, however far behind the server is.
bool agent_stream_read_on(struct agent_stream *stream);

// Sends the programs back to sleep, drains for the last time and ends every process.
struct sonde_error *agent_hub_finish(struct agent_hub *hub);

// How many processes have joined so far.
uint64_t agent_hub_joined(const struct agent_hub *hub);

// BOOTTIME for a recent stamp, and for the horizon of the last drain.
uint64_t agent_hub_time(const struct agent_hub *hub, uint64_t stamp);
uint64_t agent_hub_horizon_time(const struct agent_hub *hub);

// For stamp_clock_time(), where a call for each stamp would be too slow.
const struct stamp_clock *agent_hub_clock(const struct agent_hub *hub);

// The absolute path of a library for profiled programs, such as "libsonde-heap.so": in the build tree that this server
// runs from, or installed. The caller frees it.
struct sonde_error *agent_library_find(const char *name, char **ret);

// In prepare: puts that library into LD_PRELOAD of the session's command, if there is one.
struct sonde_error *agent_library_preload(const struct sonde_host *host, const char *name);
