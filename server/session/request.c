#include "server/session/request.h"

#include <strings.h>

#include "common/text.h"
#include "server/session/triggers.h"

enum {
    PAGE_BYTES = 4096,
    MAX_PAGES = 131072,
    MIN_KEEP_ALIVE_MS = 1000,
    MAX_KEEP_ALIVE_MS = 3600000,
    MAX_TARGETS = 256,
    LONGEST_NAME = 255,
    LABELS_SIZE = 1024,
};

#define POLLED_RING (8 * MIB)
#define STREAMING_RING (32 * MIB)

#define invalid(...) sonde_error_create(SONDE_INVALID_ARGUMENT, __VA_ARGS__)

struct sonde_error *request_check_keep_alive(uint32_t milliseconds)
{
    if (milliseconds && (milliseconds < MIN_KEEP_ALIVE_MS || milliseconds > MAX_KEEP_ALIVE_MS))
        return invalid("keep_alive_time is %u ms; it must be 0, or from %d to %d", milliseconds, MIN_KEEP_ALIVE_MS,
                       MAX_KEEP_ALIVE_MS);
    return NULL;
}

struct sonde_error *request_check_plugin_hash(const struct plugin_entry *entry, const Pb__ProfilerPluginConfig *config)
{
    if (!*config->plugin_sha256 || strcasecmp(config->plugin_sha256, entry->sha256) == 0)
        return NULL;
    return sonde_error_create(SONDE_FAILED_PRECONDITION, "plugin_sha256 does not match: %s %s%s", config->name,
                              entry->path ? "has the hash " : "is built in and has none", entry->sha256);
}

static struct sonde_error *check_plugins(const struct sessions *table, const Pb__CreateSessionRequest *request)
{
    if (!request->n_plugin_configs)
        return invalid("a session needs at least one of `plugin_configs`");
    for (size_t i = 0; i < request->n_plugin_configs; i++) {
        const Pb__ProfilerPluginConfig *config = request->plugin_configs[i];
        const struct plugin_entry *entry;
        TRY(registry_find(table->registry, config->name, &entry));
        TRY(request_check_plugin_hash(entry, config));
        for (size_t j = 0; j < i; j++)
            if (strcmp(request->plugin_configs[j]->name, config->name) == 0)
                return invalid("%s is in the session twice; merge its two configs", config->name);
    }
    return NULL;
}

static struct sonde_error *check_buffers(const Pb__CreateSessionRequest *request)
{
    const Pb__ProfilerSessionConfig *config = request->session_config;
    if (config->n_buffers > 1 && config->n_buffers != request->n_plugin_configs)
        return invalid("there are %zu `buffers` for %zu plugins; give none, one for all, or one for each",
                       config->n_buffers, request->n_plugin_configs);
    for (size_t i = 0; i < config->n_buffers; i++) {
        const Pb__ProfilerSessionConfig__BufferConfig *buffer = config->buffers[i];
        if (buffer->pages < 1 || buffer->pages > MAX_PAGES)
            return invalid("a buffer has %u `pages`; it needs 1 to %d", buffer->pages, MAX_PAGES);
        if ((unsigned)buffer->policy > PB__PROFILER_SESSION_CONFIG__BUFFER_CONFIG__POLICY__FLATTEN)
            return invalid("a buffer has the `policy` %d; there are RECYCLE and FLATTEN", (int)buffer->policy);
    }
    return NULL;
}

struct sonde_error *request_check_launch(const struct sessions *table, const struct grant *caller)
{
    if (caller->anonymous)
        return sonde_error_create(SONDE_PERMISSION_DENIED,
                                  "the plain gRPC port never launches commands; connect with a certificate");
    if (!policy_launch_account(table->policy))
        return sonde_error_create(SONDE_PERMISSION_DENIED,
                                  "this device does not launch commands; start its sonded with --allow-launch USER");
    if (caller->guest)
        return sonde_error_create(SONDE_PERMISSION_DENIED,
                                  "a local user may launch commands through the server only if the server's config has "
                                  "a `client { local_user }` entry for that user");
    return NULL;
}

static struct sonde_error *check_target(const struct sessions *table, const struct grant *caller,
                                        const Pb__SessionTarget *target)
{
    if (target->n_pids + target->n_process_names > MAX_TARGETS)
        return invalid("a session can name at most %d processes", MAX_TARGETS);
    for (size_t i = 0; i < target->n_process_names; i++)
        if (!*target->process_names[i] || !text_is_utf8(target->process_names[i]))
            return invalid("a process name must be UTF-8 and not empty; give such a process by its pid");
    if (target->held_pid && (target->launch || !caller->local))
        return invalid("`held_pid` is for a client on the device that launches the command itself");
    return target->launch ? request_check_launch(table, caller) : NULL;
}

static struct sonde_error *check_labels(const Pb__ProfilerSessionConfig *config)
{
    size_t size = 0;
    for (size_t i = 0; i < config->n_labels; i++) {
        const Pb__Label *label = config->labels[i];
        if (!*label->key || !text_is_utf8(label->key) || !text_is_utf8(label->value))
            return invalid("a label needs a key, and must be UTF-8");
        size += strlen(label->key) + strlen(label->value) + 8;
    }
    return size > LABELS_SIZE ? invalid("a session's labels can have about %d bytes in all", LABELS_SIZE) : NULL;
}

struct sonde_error *request_check_offline(const struct sessions *table)
{
    if (table->settings->stdio)
        return sonde_error_create(SONDE_FAILED_PRECONDITION,
                                  "a detached recording needs a server that keeps running, and this one ends with "
                                  "the connection; start sonded on the device first, as 'sonde record -s' does there");
    return NULL;
}

struct sonde_error *request_check(const struct sessions *table, const struct grant *caller,
                                  const Pb__CreateSessionRequest *request)
{
    const Pb__ProfilerSessionConfig *config = request->session_config;
    if (!config)
        return invalid("the request lacks a `session_config`");
    if ((unsigned)config->session_mode > PB__PROFILER_SESSION_CONFIG__MODE__ONLINE)
        return invalid("`session_mode` is %d; there are OFFLINE and ONLINE", (int)config->session_mode);
    if (config->session_mode == PB__PROFILER_SESSION_CONFIG__MODE__OFFLINE) {
        TRY(request_check_offline(table));
        TRY(recorder_check_config(config));
    }
    if (strlen(config->name) > LONGEST_NAME || !text_is_utf8(config->name))
        return invalid("a session's name must be UTF-8 of at most %d bytes", LONGEST_NAME);
    TRY(request_check_keep_alive(config->keep_alive_time));
    TRY(check_labels(config));
    TRY(triggers_check_config(config));
    TRY(check_plugins(table, request));
    TRY(check_buffers(request));
    if (request->target)
        TRY(check_target(table, caller, request->target));
    return sessions_check_room(table, caller, request_buffer_bytes(table, request));
}

const struct plugin_entry *request_plugin(const struct sessions *table, const Pb__CreateSessionRequest *request,
                                          size_t index)
{
    const struct plugin_entry *entry = NULL;
    sonde_error_destroy(registry_find(table->registry, request->plugin_configs[index]->name, &entry));
    return entry;
}

// On a small device the defaults shrink, so that a few sessions still fit.
static size_t default_capacity(const struct sessions *table, size_t usual)
{
    uint64_t scale = MIN(table->settings->max_buffer_memory, 1024 * MIB);
    return (size_t)MAX(usual * scale / (1024 * MIB), 128 * KIB);
}

struct outbox_options request_ring(const struct sessions *table, const Pb__CreateSessionRequest *request, size_t index)
{
    const Pb__ProfilerSessionConfig *config = request->session_config;
    const struct sonde_plugin *plugin = &request_plugin(table, request, index)->plugin;
    struct outbox_options options = {
        .name = plugin->name,
        .capacity = default_capacity(table, plugin->run ? STREAMING_RING : POLLED_RING),
    };
    if (config->n_buffers) {
        const Pb__ProfilerSessionConfig__BufferConfig *buffer = config->buffers[config->n_buffers > 1 ? index : 0];
        options.capacity = (size_t)buffer->pages * PAGE_BYTES;
        options.keep_oldest =
            !config->flight_recorder && buffer->policy == PB__PROFILER_SESSION_CONFIG__BUFFER_CONFIG__POLICY__FLATTEN;
    }
    return options;
}

size_t request_output_capacity(const struct sessions *table, const Pb__CreateSessionRequest *request)
{
    if (!request->target || !request->target->launch)
        return 0;
    // Nobody reads the output of a detached command.
    bool online = request->session_config->session_mode == PB__PROFILER_SESSION_CONFIG__MODE__ONLINE;
    return default_capacity(table, online ? COMMAND_OUTPUT_CAPACITY : 0);
}

uint64_t request_buffer_bytes(const struct sessions *table, const Pb__CreateSessionRequest *request)
{
    uint64_t total = request_output_capacity(table, request);
    // A snapshot holds a copy of the rings, and up to as much again of what follows.
    uint64_t copies = request->session_config->flight_recorder ? 3 : 1;
    for (size_t i = 0; i < request->n_plugin_configs; i++)
        total += copies * request_ring(table, request, i).capacity;
    return total;
}
