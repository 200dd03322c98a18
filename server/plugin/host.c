// The host table of plugin.h.
#include <stdio.h>

#include "common/output_copy.h"
#include "common/units.h"
#include "proto/message.h"
#include "proto/record.h"
#include "server/buffer/journal.h"
#include "server/plugin/log_files.h"
#include "server/plugin/source_internal.h"

enum {
    TEXT_SIZE = 2048
};

static struct source *source_of(const struct sonde_host *host)
{
    return CONTAINER_OF(host, struct source, host);
}

static void write_journal_locked(struct source *source, Pb__JournalEntry__Kind kind, const char *text)
{
    if (source->outlets.journal)
        journal_add(source->outlets.journal, kind, source->plugin.name, text, NULL);
}

static void warn_of_size_locked(struct source *source, size_t size)
{
    if (source->warned_of_size)
        return;
    source->warned_of_size = true;
    char text[TEXT_SIZE];
    snprintf(text, sizeof text, "a record of %s was lost because it is larger than %s", units_size(size).text,
             size > RECORD_MAX_PAYLOAD ? "the limit for a record" : "the ring; raise --buffer, or `buffers { pages }`");
    write_journal_locked(source, PB__JOURNAL_ENTRY__KIND__NOTE, text);
}

static void host_emit(const struct sonde_host *host, const void *payload, size_t size, uint32_t events)
{
    struct source *source = source_of(host);
    HOLD(&source->lock);
    if (!source->outlets.events)
        return;
    bool moves_watermark = source->plugin.sample && !source->sets_watermark;
    if (!outbox_emit(source->outlets.events, (struct bytes){ payload, size }, events, moves_watermark))
        warn_of_size_locked(source, size);
    if (!source->has_data) {
        source->has_data = true;
        source_tell_loop_locked(source);
    }
}

static bool host_define(const struct sonde_host *host, const void *payload, size_t size)
{
    struct source *source = source_of(host);
    HOLD(&source->lock);
    return !source->outlets.events || outbox_define(source->outlets.events, (struct bytes){ payload, size });
}

static bool host_renew(const struct sonde_host *host)
{
    struct source *source = source_of(host);
    HOLD(&source->lock);
    return source->outlets.events && outbox_renew(source->outlets.events);
}

static void host_loss(const struct sonde_host *host, uint64_t events)
{
    struct source *source = source_of(host);
    HOLD(&source->lock);
    if (source->outlets.events)
        outbox_count_loss(source->outlets.events, events);
}

static void host_watermark(const struct sonde_host *host, uint64_t time)
{
    struct source *source = source_of(host);
    HOLD(&source->lock);
    source->sets_watermark = true;
    if (source->outlets.events)
        outbox_set_watermark(source->outlets.events, time);
}

static size_t host_room(const struct sonde_host *host)
{
    struct source *source = source_of(host);
    HOLD(&source->lock);
    return source->outlets.events ? outbox_room(source->outlets.events) : 0;
}

static void host_trigger_since(const struct sonde_host *host, const char *reason, uint64_t since)
{
    struct source *source = source_of(host);
    HOLD(&source->lock);
    write_journal_locked(source, PB__JOURNAL_ENTRY__KIND__TRIGGER, reason ? reason : "");
    struct source_trigger *trigger = &source->trigger;
    if (!source->has_trigger)
        snprintf(trigger->reason, sizeof trigger->reason, "%s", reason ? reason : "");
    trigger->since = source->has_trigger ? MIN(trigger->since, since) : since;
    source->has_trigger = true;
    source_tell_loop_locked(source);
}

static void host_trigger(const struct sonde_host *host, const char *reason)
{
    host_trigger_since(host, reason, clock_boottime());
}

static bool host_is_flight_recorder(const struct sonde_host *host)
{
    return source_of(host)->flight_recorder;
}

static const char *host_trigger_rule(const struct sonde_host *host, size_t index)
{
    const Pb__FlightRecorderConfig *config = source_of(host)->flight_recorder;
    return config && index < config->n_triggers ? config->triggers[index] : NULL;
}

static void host_accept_rule(const struct sonde_host *host, size_t index)
{
    struct source *source = source_of(host);
    HOLD(&source->lock);
    if (source->phase < SOURCE_RUNNING && index < SOURCE_MAX_RULES)
        source->requests.accepted_rules |= UINT32_C(1) << index;
}

PRINTF_LIKE(2) static void host_note(const struct sonde_host *host, const char *format, ...)
{
    char text[TEXT_SIZE];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    struct source *source = source_of(host);
    HOLD(&source->lock);
    write_journal_locked(source, PB__JOURNAL_ENTRY__KIND__NOTE, text);
}

PRINTF_LIKE(3) static int host_fail(const struct sonde_host *host, int status, const char *format, ...)
{
    // A client takes UNAVAILABLE for a broken link, and would try again.
    bool usable = status > SONDE_OK && status <= SONDE_UNAUTHENTICATED && status != SONDE_UNAVAILABLE;
    va_list args;
    va_start(args, format);
    struct sonde_error *err = sonde_error_vcreate(usable ? (enum sonde_code)status : SONDE_INTERNAL, format, args);
    va_end(args);
    return source_set_reason(source_of(host), err);
}

static bool host_wait(const struct sonde_host *host, struct pollfd *fds, size_t count, uint64_t deadline)
{
    return source_wait(source_of(host), fds, count, deadline);
}

static int host_authorize(const struct sonde_host *host, int32_t pid, const char *name, bool wait)
{
    struct source *source = source_of(host);
    return source_set_reason(source, pid || !name ? targets_add_pid(source->targets, pid, TARGET_OF_PLUGIN)
                                                  : targets_add_name(source->targets, name, wait, TARGET_OF_PLUGIN));
}

static size_t host_targets(const struct sonde_host *host, const struct sonde_target *const **targets)
{
    int32_t revoked;
    size_t count = targets_refresh(source_of(host)->targets, targets, &revoked);
    if (revoked)
        host_note(host, "process %d has become privileged or changed its user, and is no longer profiled", revoked);
    return count;
}

static void host_rescan(const struct sonde_host *host)
{
    targets_rescan(source_of(host)->targets);
}

static bool host_is_targeted(const struct sonde_host *host)
{
    return targets_were_asked_for(source_of(host)->targets);
}

static bool host_may_profile(const struct sonde_host *host, uint32_t uid)
{
    return grant_covers_user(&source_of(host)->grant, uid);
}

static bool host_has_system_grant(const struct sonde_host *host)
{
    return source_of(host)->grant.system;
}

static bool host_may_attach(const struct sonde_host *host)
{
    return !source_of(host)->grant.no_attach;
}

// From then on the loop reads the requests without the lock.
static struct sonde_error *check_not_running_locked(const struct source *source, const char *call)
{
    if (source->phase < SOURCE_RUNNING)
        return NULL;
    return sonde_error_create(SONDE_INTERNAL, "%s() is only for prepare and start", call);
}

static struct sonde_error *request_variable(struct source *source, const Pb__LaunchVariable *variable)
{
    if (!*variable->name || strchr(variable->name, '='))
        return sonde_error_create(SONDE_INTERNAL, "'%s' cannot be the name of a variable", variable->name);
    AUTO_PB(Pb__LaunchVariable) copy = NULL;
    TRY(message_copy(&variable->base, &copy));
    HOLD(&source->lock);
    TRY(check_not_running_locked(source, "launch_environment"));
    if (!vec_push(&source->requests.variables, copy))
        return sonde_error_no_memory();
    copy = NULL;
    return NULL;
}

static int host_launch_environment(const struct sonde_host *host, const char *name, const char *value, bool prepend)
{
    Pb__LaunchVariable variable = PB__LAUNCH_VARIABLE__INIT;
    variable.name = (char *)name;
    variable.value = (char *)value;
    variable.prepend = prepend;
    return source_set_reason(source_of(host), request_variable(source_of(host), &variable));
}

static struct sonde_error *request_config(struct source *source, struct bytes config)
{
    HOLD(&source->lock);
    TRY(check_not_running_locked(source, "effective_config"));
    struct source_requests *requests = &source->requests;
    buf_clear(&requests->effective_config);
    buf_append(&requests->effective_config, config.data, config.size);
    requests->has_effective_config = !requests->effective_config.failed;
    return requests->has_effective_config ? NULL : sonde_error_no_memory();
}

static int host_effective_config(const struct sonde_host *host, const void *config, size_t size)
{
    return source_set_reason(source_of(host), request_config(source_of(host), (struct bytes){ config, size }));
}

static uint64_t host_convert_time(const struct sonde_host *host, uint64_t time, int clock)
{
    struct source *source = source_of(host);
    HOLD(&source->lock);
    return time + (uint64_t)timebase_offset(&source->timebase, clock);
}

// The list belongs to the server, which an abandoned instance may outlive.
static bool may_follow(struct source *source, const char *path)
{
    HOLD(&source->lock);
    return !source->abandoned && (source->grant.any_log_file || log_file_is_listed(&source->grant, path));
}

static int host_open_log(const struct sonde_host *host, const char *path, int *fd)
{
    struct source *source = source_of(host);
    if (source->grant.guest)
        return host_fail(host, SONDE_PERMISSION_DENIED,
                         "following files needs a certificate, or a `client { local_user }` entry in the config");
    if (!may_follow(source, path))
        return host_fail(host, SONDE_PERMISSION_DENIED,
                         "%.300s is not among the `log_files` of the server's config; add its whole, plain path there",
                         path);
    return source_set_reason(source, log_file_open(path, source->grant.any_log_file, fd));
}

_Static_assert(sizeof(struct output_chunk) == sizeof(struct sonde_output_chunk) &&
                   OUTPUT_GAP_MID_LINE == SONDE_OUTPUT_GAP_MID_LINE,
               "common/ may not include plugin.h, and so repeats it");

static int host_command_output(const struct sonde_host *host)
{
    return source_of(host)->output_fd;
}

const struct sonde_host host_functions = {
    .size = sizeof(struct sonde_host),
    .emit = host_emit,
    .define = host_define,
    .renew = host_renew,
    .loss = host_loss,
    .watermark = host_watermark,
    .room = host_room,
    .trigger = host_trigger,
    .note = host_note,
    .fail = host_fail,
    .wait = host_wait,
    .authorize = host_authorize,
    .targets = host_targets,
    .is_targeted = host_is_targeted,
    .may_profile = host_may_profile,
    .has_system_grant = host_has_system_grant,
    .launch_environment = host_launch_environment,
    .effective_config = host_effective_config,
    .convert_time = host_convert_time,
    .rescan = host_rescan,
    .may_attach = host_may_attach,
    .open_log = host_open_log,
    .command_output = host_command_output,
    .is_flight_recorder = host_is_flight_recorder,
    .trigger_rule = host_trigger_rule,
    .accept_rule = host_accept_rule,
    .trigger_since = host_trigger_since,
};
