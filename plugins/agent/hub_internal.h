// Shared by hub.c, which drains, admission.c, which answers requests, and invitation.c, which looks after targets.
#pragma once

#include "plugins/agent/hub.h"
#include "plugins/agent/shared_ring.h"
#include "plugins/agent/stamps.h"

enum {
    HUB_MAX_CALLERS = 64,
    HUB_MAX_SOCKETS = HUB_MAX_CALLERS + 2,
};

struct hub_stream {
    struct agent_stream stream;
    struct shared_ring ring;
    bool has_ended; // It gets one more drain.
};

struct hub_process {
    struct agent_process process;
    uint64_t image;
    bool shares_pid_namespace, was_refused;
    bool has_ended;
};

// A connection whose request has not come yet.
struct hub_caller {
    int fd;
    struct ucred peer;
    uint64_t deadline;
};

struct hub_target {
    int32_t pid;
    uint64_t start_time;
    bool is_settled; // Invited, joined or refused.
    bool was_told;   // The plugin knows whether it has the library.
    bool is_listed;
};

struct agent_hub {
    const struct sonde_host *host;
    struct agent_hub_options options;
    struct buf config;
    struct agent_invitation invitation;
    int listener_fd, lobby_fd;
    VEC(struct hub_caller) callers;
    VEC(struct hub_target) targets;
    VEC(struct hub_process *) processes;
    struct stamp_clock clock;
    uint64_t joined, horizon_time;
    uint64_t pause, next_drain, next_review;
    size_t rings_since_review;
};

static inline struct hub_stream *hub_stream_of(struct agent_stream *stream)
{
    return CONTAINER_OF(stream, struct hub_stream, stream);
}

// hub.c
void hub_process_destroy(struct hub_process *process);
DEFINE_AUTO(hub_process)

// Drains what has ended for the last time, and frees it.
struct sonde_error *hub_drain_processes(struct agent_hub *hub);

// admission.c
struct sonde_error *hub_listen(struct agent_hub *hub, bool with_lobby);
void hub_stop_listening(struct agent_hub *hub);
struct sonde_error *hub_answer_callers(struct agent_hub *hub);
// Whether a process that has joined has since become one that the client may not profile.
bool hub_has_lost_right(const struct agent_hub *hub, const struct agent_process *process);

// invitation.c. At the start a target that cannot be had is an error, and later a note.
struct sonde_error *hub_invite_targets(struct agent_hub *hub, bool is_start);
