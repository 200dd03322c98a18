// A session: some plugins, their outboxes, and perhaps a command. It outlives the connection that made it.
//
// Calls only set a session's goal. The loop then moves it there, step by step as its plugins' threads report, and
// tells its watchers after each step:
//
//     IDLE -> PREPARING -> READY -> STARTING -> LAUNCHING -> RUNNING -> STOPPING -> CLOSING -> IDLE
//
// Everything here belongs to the loop's thread.
#pragma once

#include <sys/queue.h>

#include "server/buffer/feed.h"
#include "server/plugin/source.h"
#include "server/session/command.h"
#include "server/session/exit_watch.h"
#include "server/store/recorder.h"

// How long a destroyed session waits for its reader to take the rest.
#define SESSION_LINGER_TIME (10 * NS_PER_S)

enum session_state {
    SESSION_IDLE,
    SESSION_PREPARING,
    SESSION_READY,
    SESSION_STARTING,
    SESSION_LAUNCHING,
    SESSION_RUNNING,
    SESSION_STOPPING,
    SESSION_CLOSING,
};

enum session_goal {
    SESSION_TO_PREPARE,
    SESSION_TO_RUN,
    SESSION_TO_STOP,
};

// One plugin's place in a session. The outbox lasts, while each run has a new instance.
struct session_slot {
    const struct plugin_entry *entry;
    Pb__ProfilerPluginConfig *config;
    struct outbox *outbox;
    struct source *instance;
    struct buf effective_config;
    struct sonde_error *error; // Why its last instance failed.
    bool skipped;              // It was optional and could not start.
    bool announced_data;
    bool resting; // Its instance has ended for a pause.
};

struct session_watcher {
    LIST_ENTRY(session_watcher) link;
    struct session *session;
    // Either may remove this watcher, and no other. After `evicted` the session is freed.
    void (*changed)(struct session_watcher *watcher);
    void (*evicted)(struct session_watcher *watcher);
};

struct session {
    LIST_ENTRY(session) link;
    struct sessions *table;
    uint32_t id;
    char name[256];
    struct grant grant; // Its creator's.
    Pb__CreateSessionRequest *request;
    const Pb__ProfilerSessionConfig *config; // In `request`; never NULL.
    VEC(struct session_slot) slots;
    struct outbox *journal;
    struct outbox *output;    // NULL without a command.
    struct outbox *snapshots; // Only for an ONLINE flight recorder, whose stream has this in place of the plugins.
    uint64_t buffer_bytes;
    struct bell state_bell; // Rung by the instances.
    struct bell data_bell;  // Rung by the outboxes, for the one reader.
    struct bell mute_bell;  // Never armed: for the rings of a flight recorder, which wake nobody.

    enum session_state state;
    enum session_goal goal;
    bool configs_changed; // Since the instances were prepared.
    bool doomed;          // No call finds it. It is freed once it is idle and its watchers are done.
    bool overdue;         // The present state has taken too long.
    bool in_run;          // It has been running since it was last idle.
    bool detached;        // Its keep-alive ends once it runs.
    bool spent;           // A flight recorder that takes no more snapshots, and only waits for its command.
    bool pause_wanted;
    bool paused; // Its instances have been told to stop, and the run goes on.
    uint32_t runs;
    struct sonde_error *failure; // Why it did not reach its goal.
    char stop_reason[256];
    bool stopped_early;
    struct timebase timebase; // Of the first run.
    struct command *command;
    int output_copy; // A pipe with a copy of the command's output, or -1.
    struct exit_watch *exit_watch;
    struct recorder *recorder;
    struct flight *flight;               // NULL unless it is a flight recorder.
    uint64_t flushes_begun;              // Of those that it has wanted.
    VEC(Pb__LaunchVariable *) variables; // What the plugins want in the command's environment.
    struct buf plugin_events;            // This run's, each as a SubscribeProfilerEvtResponse.plugin_state.
    uint64_t keep_alive;

    struct event *step, *state_rung, *deadline, *duration_timer, *expiry_timer;
    LIST_HEAD(, session_watcher) watchers;
    struct session_watcher *reader; // The FetchData call, if any.
};

// Begins to prepare.
struct sonde_error *session_create(struct sessions *table, const struct grant *grant,
                                   const Pb__CreateSessionRequest *request, struct session **ret);

// Frees it at once. Its plugins are abandoned if they have not ended.
void session_destroy(struct session *session);
DEFINE_AUTO(session)

struct sonde_error *session_start(struct session *session, Pb__ProfilerPluginConfig *const *updates, size_t count);

// Does nothing unless it is running.
void session_pause(struct session *session, bool paused);

// `early`: nobody asked for it, and nothing that the session was waiting for has happened.
void session_stop(struct session *session, const char *reason, bool early);
void session_doom(struct session *session, const char *reason, bool early);

// Restarts the expiry timer, with a new period unless `milliseconds` is 0.
struct sonde_error *session_keep(struct session *session, uint32_t milliseconds);

void session_close_outboxes(struct session *session);

void session_watch(struct session *session, struct session_watcher *watcher);
void session_unwatch(struct session_watcher *watcher);

static inline bool session_has_stopped(const struct session *session)
{
    return session->state == SESSION_IDLE && session->goal == SESSION_TO_STOP;
}

static inline bool session_is_offline(const struct session *session)
{
    return session->config->session_mode == PB__PROFILER_SESSION_CONFIG__MODE__OFFLINE;
}

// Launched by the server, or held by the client.
static inline bool session_has_command(const struct session *session)
{
    const Pb__SessionTarget *target = session->request->target;
    return target && (target->launch || target->held_pid);
}

// lifecycle.c: the callback of `step`.
void session_step(evutil_socket_t fd, short what, void *argument);

// describe.c

// The plugins and the journal, as for a file.
struct sonde_error *session_open_recorder_feed(const struct session *session, struct feed *feed);

// For the stream: one lane for each source. Plugins' records get `data_field`, and the session's own
// `feed->status_field`.
struct sonde_error *session_open_feed(const struct session *session, uint32_t data_field, struct feed *feed);

// Free it with message_destroy().
struct sonde_error *session_header(const struct session *session, Pb__SessionHeader **ret);

// Appends a "<plugin>_config" record for each plugin that has started.
void session_put_configs(const struct session *session, uint32_t field, struct buf *out);

// Appends a ProfilerPluginState for each plugin.
void session_put_plugin_status(const struct session *session, uint32_t field, struct buf *out);

// Adds to `plugin_events`.
void session_log_event(struct session *session, const struct session_slot *slot, Pb__ProfilerPluginState__Event event);

// Notes in the catalog what `client` has done to it.
void session_add_history(const struct session *session, const struct grant *client, const char *action);
