// The life of a hub, and its drains.
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/random.h>

#include "common/procfs.h"
#include "plugins/agent/hub_internal.h"

#define DEFAULT_RING (4 * MIB)
#define PIECE_SIZE (64 * KIB)
#define REVIEW_PERIOD (100 * NS_PER_MS)
#define SHORTEST_PAUSE (250 * NS_PER_US)

enum {
    RINGS_PER_REVIEW = 16, // Short-lived threads and children must not pile up between reviews.
};

static bool has_launched_target(const struct sonde_host *host)
{
    const struct sonde_target *const *targets;
    for (size_t i = host->targets(host, &targets); i-- > 0;)
        if (targets[i]->launched)
            return true;
    return false;
}

static struct sonde_error *invite_command(const struct agent_hub *hub)
{
    char name[] = AGENT_VARIABLE, value[33];
    name[sizeof name - 2] = (char)('0' + hub->options.source);
    snprintf(value, sizeof value, "%016" PRIx64 "%016" PRIx64, hub->invitation.address, hub->invitation.secret);
    return hub->host->launch_environment(hub->host, name, value, false) ? sonde_error_no_memory() : NULL;
}

struct sonde_error *agent_hub_create(const struct sonde_host *host, const struct agent_hub_options *options,
                                     struct agent_hub **ret)
{
    if (!options->config.size || options->config.size > AGENT_MAX_CONFIG)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "the settings for %s take more than %d bytes; shorten them",
                                  options->what, AGENT_MAX_CONFIG);
    AUTO(agent_hub) hub = malloc(sizeof *hub);
    if (!hub)
        return sonde_error_no_memory();
    *hub =
        (struct agent_hub){ .host = host, .options = *options, .listener_fd = -1, .lobby_fd = -1, .pause = NS_PER_MS };
    if (!options->ring_size)
        hub->options.ring_size = DEFAULT_RING;
    buf_append(&hub->config, options->config.data, options->config.size);
    if (hub->config.failed)
        return sonde_error_no_memory();
    if (getrandom(&hub->invitation, sizeof hub->invitation, 0) != sizeof hub->invitation)
        return sonde_error_errno("get random bytes");
    hub->invitation.address |= UINT64_C(1) << 63; // No lobby's.
    stamp_clock_init(&hub->clock);
    if (has_launched_target(host))
        TRY(invite_command(hub));
    *ret = TAKE(hub);
    return NULL;
}

struct sonde_error *agent_hub_start(struct agent_hub *hub)
{
    TRY(hub_listen(hub, !has_launched_target(hub->host)));
    return hub_invite_targets(hub, true);
}

static void end_stream(struct agent_hub *hub, struct agent_process *process, size_t index)
{
    struct agent_stream *stream = process->streams.items[index];
    if (hub->options.calls->end_stream)
        hub->options.calls->end_stream(hub->options.context, process, stream);
    vec_remove(&process->streams, index);
    shared_ring_deinit(&hub_stream_of(stream)->ring);
    buf_deinit(&stream->data);
    free(hub_stream_of(stream));
}

void hub_process_destroy(struct hub_process *process)
{
    if (!process)
        return;
    vec_deinit(&process->process.streams);
    buf_deinit(&process->process.status);
    close_fd(&process->process.proc_fd);
    close_fd(&process->process.root_fd);
    free(process);
}

static void end_process(struct agent_hub *hub, size_t index)
{
    AUTO(hub_process) process = hub->processes.items[index];
    vec_remove(&hub->processes, index);
    while (process->process.streams.count)
        end_stream(hub, &process->process, process->process.streams.count - 1);
    if (hub->options.calls->end_process)
        hub->options.calls->end_process(hub->options.context, &process->process);
}

void agent_hub_destroy(struct agent_hub *hub)
{
    if (!hub)
        return;
    hub_stop_listening(hub);
    while (hub->processes.count)
        end_process(hub, hub->processes.count - 1);
    vec_deinit(&hub->processes);
    vec_deinit(&hub->targets);
    buf_deinit(&hub->config);
    free(hub);
}

// Writers never signal while they have room, so the pace of drains follows how fast the fullest ring fills.
static void adapt_pause(struct agent_hub *hub, size_t size, size_t ring_size)
{
    if (size > ring_size / 8)
        hub->pause = MAX(hub->pause / 4, SHORTEST_PAUSE);
}

static struct sonde_error *copy_stream(struct agent_hub *hub, struct agent_process *process, struct hub_stream *stream)
{
    struct buf *data = &stream->stream.data;
    stream->has_ended |= atomic_load(&stream->ring.header->is_abandoned) != 0;
    // Only stamps from the future can make a plugin leave this much.
    if (data->size > 2 * (size_t)stream->ring.size || !shared_ring_look(&stream->ring))
        stream->stream.is_corrupt = true;
    adapt_pause(hub, stream->ring.head - stream->ring.tail, stream->ring.size);
    shared_ring_read(&stream->ring, hub->options.in_pieces ? PIECE_SIZE : SIZE_MAX, data);
    uint32_t dropped = shared_ring_take_dropped(&stream->ring);
    if (dropped && !stream->stream.is_corrupt) {
        stream->stream.dropped += dropped;
        process->has_loss = true;
        hub->host->loss(hub->host, dropped);
    }
    return data->failed ? sonde_error_no_memory() : NULL;
}

bool agent_stream_read_on(struct agent_stream *stream)
{
    return shared_ring_read(&hub_stream_of(stream)->ring, PIECE_SIZE, &stream->data);
}

static struct sonde_error *drain_process(struct agent_hub *hub, struct hub_process *owner, uint64_t horizon)
{
    struct agent_process *process = &owner->process;
    bool has_data = false;
    VEC_EACH(stream, &process->streams) {
        TRY(copy_stream(hub, process, hub_stream_of(*stream)));
        has_data |= (*stream)->data.size > 0;
    }
    if (has_data) {
        stamp_clock_refresh(&hub->clock);
        TRY(hub->options.calls->drain(hub->options.context, process, owner->has_ended ? UINT64_MAX : horizon));
    }
    for (size_t i = process->streams.count; i-- > 0;) {
        struct agent_stream *stream = process->streams.items[i];
        if (stream->is_corrupt) {
            process->has_loss = true;
            hub->host->loss(hub->host, 1);
            hub->host->note(hub->host, "thread %d of process %d has overwritten its ring, and some events are lost",
                            stream->tid, process->pid);
        }
        if (stream->is_corrupt || (hub_stream_of(stream)->has_ended && !stream->data.size))
            end_stream(hub, process, i);
    }
    return NULL;
}

struct sonde_error *hub_drain_processes(struct agent_hub *hub)
{
    uint64_t horizon = agent_ordered_stamp(hub->clock.counts_cycles);
    agent_ordered_stamp(hub->clock.counts_cycles); // No ring is read before the horizon is.
    for (size_t i = 0; i < hub->processes.count;) {
        TRY(drain_process(hub, hub->processes.items[i], horizon));
        if (hub->processes.items[i]->has_ended)
            end_process(hub, i);
        else
            i++;
    }
    stamp_clock_refresh(&hub->clock);
    hub->horizon_time = stamp_clock_time(&hub->clock, horizon);
    return NULL;
}

static void review_stream(const struct hub_process *process, struct hub_stream *stream)
{
    if (!stream->stream.data.size && stream->stream.data.capacity > MIB)
        buf_deinit(&stream->stream.data);
    if (!process->shares_pid_namespace)
        return;
    char path[32];
    snprintf(path, sizeof path, "task/%d/comm", stream->stream.tid);
    SCOPED(buf) name = { 0 };
    if (proc_read(process->process.proc_fd, path, &name) && name.size)
        proc_copy_text(stream->stream.name, sizeof stream->stream.name, (struct bytes){ name.data, name.size - 1 });
    else
        stream->has_ended |= errno == ENOENT || errno == ESRCH;
}

// Looks for what has ended or been renamed.
static void review(struct agent_hub *hub)
{
    VEC_EACH(process, &hub->processes) {
        struct proc_stat stat;
        if (proc_stat_read((*process)->process.proc_fd, "stat", &stat))
            (*process)->has_ended = (stat.state == 'Z' || stat.state == 'X') && stat.threads <= 1;
        else
            (*process)->has_ended = errno == ENOENT || errno == ESRCH;
        if (!(*process)->has_ended && hub_has_lost_right(hub, &(*process)->process)) {
            hub->host->note(hub->host, "process %d is left out from now on: this client may no longer profile it",
                            (*process)->process.pid);
            (*process)->has_ended = true;
        }
        VEC_EACH(stream, &(*process)->process.streams)
            review_stream(*process, hub_stream_of(*stream));
    }
    stamp_clock_adjust(&hub->clock);
    hub->rings_since_review = 0;
}

struct sonde_error *agent_hub_drain(struct agent_hub *hub)
{
    // A blocking writer rings the bell when it is full; the others depend on us.
    hub->pause =
        MIN(hub->pause + hub->pause / 4, (hub->options.is_blocking || !hub->processes.count ? 20 : 4) * NS_PER_MS);
    TRY(hub_answer_callers(hub));
    uint64_t now = clock_boottime();
    if (now >= hub->next_review || hub->rings_since_review >= RINGS_PER_REVIEW + hub->processes.count / 2) {
        review(hub);
        if (hub->listener_fd >= 0)
            TRY(hub_invite_targets(hub, false));
        // With thousands of threads, reviews take a twentieth of the time.
        hub->next_review = now + MIN(MAX(REVIEW_PERIOD, 20 * (clock_boottime() - now)), NS_PER_S);
    }
    TRY(hub_drain_processes(hub));
    hub->next_drain = now + hub->pause;
    return NULL;
}

bool agent_hub_wait(struct agent_hub *const *hubs, size_t count, uint64_t deadline)
{
    struct pollfd fds[AGENT_SOURCE_COUNT * HUB_MAX_SOCKETS];
    size_t used = 0;
    for (size_t i = 0; i < MIN(count, (size_t)AGENT_SOURCE_COUNT); i++) {
        fds[used++] = (struct pollfd){ .fd = hubs[i]->listener_fd, .events = POLLIN };
        fds[used++] = (struct pollfd){ .fd = hubs[i]->lobby_fd, .events = POLLIN };
        VEC_EACH(caller, &hubs[i]->callers)
            fds[used++] = (struct pollfd){ .fd = caller->fd, .events = POLLIN };
        deadline = MIN(deadline, hubs[i]->next_drain);
    }
    return hubs[0]->host->wait(hubs[0]->host, fds, used, deadline);
}

struct sonde_error *agent_hub_finish(struct agent_hub *hub)
{
    hub_stop_listening(hub);
    VEC_EACH(process, &hub->processes) {
        (*process)->has_ended = true;
        VEC_EACH(stream, &(*process)->process.streams)
            atomic_store(&hub_stream_of(*stream)->ring.header->is_closed, true);
    }
    return hub_drain_processes(hub);
}

uint64_t agent_hub_joined(const struct agent_hub *hub)
{
    return hub->joined;
}

uint64_t agent_hub_time(const struct agent_hub *hub, uint64_t stamp)
{
    return stamp_clock_time(&hub->clock, stamp);
}

const struct stamp_clock *agent_hub_clock(const struct agent_hub *hub)
{
    return &hub->clock;
}

uint64_t agent_hub_horizon_time(const struct agent_hub *hub)
{
    return hub->horizon_time;
}
