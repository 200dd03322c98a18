// The plugin ABI of sonded. Built-in plugins and those in --plugin-dir use the same one; docs/plugins.md is the guide.
//
// A plugin is a constant `struct sonde_plugin`. Each session that uses it gets an instance on a thread of its own,
// and every verb is called on that thread, one at a time:
//
//     prepare -> start -> sample, sample, ... (polled) or run (streaming) -> flush -> stop
//
// Several instances may run at once, so keep state behind `state`, not in globals.
//
// Both tables carry their size and only ever grow at the end. A plugin built today runs on every later server; one
// that needs a later member checks for it with SONDE_HOST_HAS.
#ifndef SONDE_PLUGIN_H
#define SONDE_PLUGIN_H

#include <poll.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define SONDE_PLUGIN_ABI 1

// What verbs return. The values are gRPC's status codes.
enum sonde_plugin_status {
    SONDE_PLUGIN_OK = 0,
    SONDE_PLUGIN_BAD_CONFIG = 3,
    SONDE_PLUGIN_NOT_FOUND = 5,
    SONDE_PLUGIN_DENIED = 7,
    SONDE_PLUGIN_EXHAUSTED = 8,
    SONDE_PLUGIN_UNSUPPORTED = 9, // This device lacks what the plugin needs.
    SONDE_PLUGIN_FAILED = 13,
};

// For wait(): no deadline.
#define SONDE_FOREVER UINT64_MAX

// A process that the session's client may profile and asked for.
struct sonde_target {
    int32_t pid;
    uint32_t uid;
    uint64_t start_time; // BOOTTIME nanoseconds, to a clock tick. With the pid, it identifies the process.
    int proc_fd;         // Its folder in /proc, which never comes to mean another process. The host closes it.
    bool launched;       // It is the session's command.
    bool held;           // That command has not reached exec yet, so its name and memory are not its own.
};

// A piece of what the session's command wrote. `size` bytes follow, fewer than PIPE_BUF.
struct sonde_output_chunk {
    uint64_t time;       // BOOTTIME nanoseconds.
    uint32_t lost_lines; // The newlines in the gap.
    uint16_t size;
    uint8_t fd;  // 1 or 2
    uint8_t gap; // 0, or one of the following if bytes before these found no room.
};

#define SONDE_OUTPUT_GAP 1
#define SONDE_OUTPUT_GAP_MID_LINE 2 // The gap did not end with a newline.

// What the server does for one instance. Times are BOOTTIME nanoseconds.
// Only the instance's own thread may call authorize(), targets(), rescan() and wait(); any may call the rest,
// until stop.
struct sonde_host {
    uint32_t size;

    // Goes in front of /proc and /sys paths: "", or the --fixture-root.
    const char *root;

    // The config's sample_interval.
    uint64_t interval_ns;

    // Queues one record that holds `events` events. It never waits: what finds no room is counted as lost.
    // A payload is at most 3 MiB and must decode by itself, given the definitions.
    void (*emit)(const struct sonde_host *host, const void *payload, size_t size, uint32_t events);

    // Queues a record of names, stacks or maps that later events refer to. It is kept outside the ring and reaches
    // every reader before those events, however often the ring wraps. False if the store is full because renew() was
    // not called; the instance should then fail.
    bool (*define)(const struct sonde_host *host, const void *payload, size_t size);

    // Call it between records, when no event that uses a definition is waiting to be emitted. True means that the
    // store was full and a new generation has begun: define again whatever is used from now on, under new ids.
    bool (*renew)(const struct sonde_host *host);

    // Counts events that were produced but never reached emit(), such as kernel overruns.
    void (*loss)(const struct sonde_host *host, uint64_t events);

    // Promises that no event older than `time` will be emitted any more. A streaming plugin calls it regularly, also
    // when idle. For a polled plugin that never calls it, the host moves the watermark with each sample.
    void (*watermark)(const struct sonde_host *host, uint64_t time);

    // The largest payload that emit() could take now without dropping anything.
    size_t (*room)(const struct sonde_host *host);

    // Marks this moment in the trace as the one that was looked out for, and has every source flush.
    // A flight recorder saves a snapshot.
    void (*trigger)(const struct sonde_host *host, const char *reason);

    // Tells the user something that is no failure: a fallback, a clamped setting, a field without meaning here.
    void (*note)(const struct sonde_host *host, const char *format, ...) __attribute__((format(printf, 2, 3)));

    // Gives the reason for a failure, with the fix, and returns `status`: `return host->fail(host, ...);`
    int (*fail)(const struct sonde_host *host, int status, const char *format, ...)
        __attribute__((format(printf, 3, 4)));

    // For run(): sleeps like poll() until one of `fds` is ready or `deadline` has come, and calls flush meanwhile if
    // that is asked for. False means that the session is stopping, and run() must return.
    bool (*wait)(const struct sonde_host *host, struct pollfd *fds, size_t count, uint64_t deadline);

    // In prepare: adds a process that the plugin's own config names to its targets, by pid or else by name.
    // A name is followed across restarts; with `wait` it need not be running yet. Return a failure as it is.
    int (*authorize)(const struct sonde_host *host, int32_t pid, const char *name, bool wait);

    // The targets that are alive and still permitted now: those from authorize(), then the session's.
    // The array is valid until the next call.
    size_t (*targets)(const struct sonde_host *host, const struct sonde_target *const **targets);

    // Whether any target was asked for, alive or not. If none was, the session is about the whole system.
    bool (*is_targeted)(const struct sonde_host *host);

    // Whether the client may look inside this user's processes, and whether it has the `system` grant.
    bool (*may_profile)(const struct sonde_host *host, uint32_t uid);
    bool (*has_system_grant)(const struct sonde_host *host);

    // In prepare or start: sets a variable for the session's command, or with `prepend` puts the value in front of
    // the present one, as for LD_PRELOAD. Return a failure as it is.
    int (*launch_environment)(const struct sonde_host *host, const char *name, const char *value, bool prepend);

    // In prepare or start: the config that is really in effect, for the trace, if it differs from the one given.
    int (*effective_config)(const struct sonde_host *host, const void *config, size_t size);

    // From start on: `time` on a POSIX clock such as CLOCK_REALTIME, by the offset frozen when the session started.
    uint64_t (*convert_time)(const struct sonde_host *host, uint64_t time, int clock);

    // Makes the next targets() look for followed names at once, and not only five times a second.
    void (*rescan)(const struct sonde_host *host);

    // Whether the client may make a running target load a library.
    bool (*may_attach)(const struct sonde_host *host);

    // Opens a file that the client has named, if the server's `log_files` allows it. Return a failure as it is;
    // SONDE_PLUGIN_NOT_FOUND means that it is allowed, but not there. The caller closes `fd`.
    int (*open_log)(const struct sonde_host *host, const char *path, int *fd);

    // A non-blocking pipe of sonde_output_chunks, or -1 if the session has no command or its client keeps the output.
    // A session has one, for one reader. The host closes it.
    int (*command_output)(const struct sonde_host *host);

    // Whether the session is a flight recorder, whose readers see only the recent past. flush() should then emit again
    // whatever still holds and was emitted only once, such as totals that have not changed.
    bool (*is_flight_recorder)(const struct sonde_host *host);

    // The text of each of a flight recorder's rules, and NULL after the last.
    const char *(*trigger_rule)(const struct sonde_host *host, size_t index);

    // In prepare or start: this instance judges that rule. A session with a rule that nobody judges does not start.
    void (*accept_rule)(const struct sonde_host *host, size_t index);

    // trigger(), for something that began at `since`. A snapshot reaches back from there.
    void (*trigger_since)(const struct sonde_host *host, const char *reason, uint64_t since);
};

#define SONDE_HOST_HAS(host, member) ((host)->size >= offsetof(struct sonde_host, member) + sizeof((host)->member))

// `prepare`, and one of `sample` and `run`, are required. A verb that fails ends this instance alone, with the
// reason given to fail(); in prepare or start it fails the client's call.
struct sonde_plugin {
    uint32_t size; // sizeof(struct sonde_plugin)
    uint32_t abi;  // SONDE_PLUGIN_ABI
    const char *name;
    const char *version;
    const char *summary;

    // Says whether this device can run the plugin: fail() with the fix if not, and a note() for each limitation.
    int (*probe)(const struct sonde_host *host);

    // Checks the config and acquires what is needed. `config` is valid during the call, `host` until stop returns.
    int (*prepare)(const struct sonde_host *host, const void *config, size_t size, void **state);

    // Begins collecting. The session's command runs only once every plugin has started.
    int (*start)(void *state);

    // Polled: called at once, and then every interval.
    int (*sample)(void *state);

    // Streaming: loops until wait() gives false.
    int (*run)(void *state);

    // Emits what the instance holds back. Called before stop, after a trigger, and at the end of a snapshot.
    int (*flush)(void *state);

    // Puts back what was changed and frees the state. Called once after every prepare that succeeded, started or not.
    // An instance that does not get here in time is abandoned: its later calls to the host do nothing.
    void (*stop)(void *state);

    // Puts back what the instances of a server that crashed have left behind. Called once, before this server takes
    // clients, so it must be quick when there is nothing to do. Other servers may be running. `root` is as in the host.
    void (*recover)(const char *root);
};

// A shared object in --plugin-dir exports its descriptor under this name.
extern __attribute__((visibility("default"))) const struct sonde_plugin sonde_plugin_descriptor;

#ifdef __cplusplus
}
#endif

#endif
