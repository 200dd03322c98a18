#include "plugins/agent/inbox.h"

#include "common/procfs.h"
#include "plugins/support/bridge.h"

#define PERIOD (100 * NS_PER_MS)
#define USUAL_DELAY (200 * NS_PER_MS)
#define FULL_RECORD (256 * KIB)

struct inbox_process {
    char name[16];
    uint32_t uid;
    Pb__ProgramThread main_thread;
    _Alignas(8) uint8_t state[];
};

// The name is read at once, because a short process is gone by its first drain.
static struct sonde_error *begin_process(void *context, struct agent_process *process)
{
    struct inbox *inbox = context;
    AUTO_FREE struct inbox_process *added = calloc(1, sizeof *added + inbox->kind->process_size);
    if (!added || !vec_push(&inbox->processes, added))
        return sonde_error_no_memory();
    SCOPED(buf) name = { 0 };
    if (proc_read(process->proc_fd, "comm", &name) && name.size)
        proc_copy_text(added->name, sizeof added->name, (struct bytes){ name.data, name.size - 1 });
    added->uid = process->uid;
    added->main_thread = (Pb__ProgramThread)PB__PROGRAM_THREAD__INIT;
    added->main_thread.pid = added->main_thread.tid = process->pid;
    added->main_thread.process_start_time = process->start_time;
    added->main_thread.process_name = added->name;
    process->user = TAKE(added);
    return NULL;
}

static void end_process(void *context, struct agent_process *process)
{
    struct inbox *inbox = context;
    AUTO_FREE struct inbox_process *ended = TAKE(process->user);
    if (ended && inbox->kind->review)
        inbox->kind->review(inbox, &ended->main_thread, ended->state, 0);
    for (size_t i = inbox->processes.count; i-- > 0;)
        if (inbox->processes.items[i] == ended)
            vec_remove(&inbox->processes, i);
}

static struct sonde_error *emit(struct inbox *inbox)
{
    if (inbox->kind->settle)
        inbox->kind->settle(inbox);
    if (inbox->out.size || inbox->out.failed)
        TRY(plugin_emit(inbox->host, &inbox->out, inbox->events));
    inbox->events = 0;
    return NULL;
}

static struct sonde_error *read_stream(struct inbox *inbox, struct inbox_process *process, struct agent_stream *stream)
{
    Pb__ProgramThread thread = process->main_thread;
    thread.tid = stream->tid;
    thread.name = stream->name;
    for (size_t at = 0; at < stream->data.size && !stream->is_corrupt;) {
        const struct agent_message *message = (const void *)(stream->data.data + at);
        size_t left = stream->data.size - at;
        stream->is_corrupt =
            left < sizeof *message || message->size > AGENT_MAX_RECORD || agent_message_span(message->size) > left;
        if (stream->is_corrupt)
            break;
        struct letter letter = { &thread,
                                 process->state,
                                 agent_hub_time(inbox->hub, message->stamp),
                                 message->follows_loss,
                                 { (const uint8_t *)(message + 1), message->size },
                                 process->uid };
        stream->is_corrupt = !inbox->kind->read(inbox, &letter);
        inbox->has_messages = true;
        at += agent_message_span(message->size);
        if (inbox->out.size >= FULL_RECORD)
            TRY(emit(inbox));
    }
    if (inbox->kind->settle)
        inbox->kind->settle(inbox);
    buf_clear(&stream->data);
    return NULL;
}

static struct sonde_error *drain_process(void *context, struct agent_process *process, uint64_t horizon)
{
    VEC_EACH(stream, &process->streams)
        TRY(read_stream(context, process->user, *stream));
    return NULL;
}

// No failure, because the program may load libsonde-trace later.
static struct sonde_error *lacks_agent(void *context, const struct sonde_target *target)
{
    const struct inbox *inbox = context;
    AUTO_FREE char *path = NULL;
    TRY(agent_library_find(inbox->kind->library, &path));
    inbox->host->note(inbox->host,
                      "process %d is not ready for %s: start it with LD_PRELOAD=%s, or link it with libsonde-trace",
                      target->pid, inbox->kind->what, path);
    return NULL;
}

static const struct agent_hub_calls hub_calls = {
    .begin_process = begin_process,
    .drain = drain_process,
    .end_process = end_process,
    .lacks_agent = lacks_agent,
};

struct sonde_error *inbox_open(struct inbox *inbox, struct bytes config, size_t ring_size, bool is_blocking)
{
    const struct inbox_kind *kind = inbox->kind;
    struct agent_hub_options options = { kind->source, kind->what, config, ring_size, is_blocking, &hub_calls, inbox };
    TRY(agent_hub_create(inbox->host, &options, &inbox->hub));
    return agent_library_preload(inbox->host, kind->library);
}

void inbox_deinit(struct inbox *inbox)
{
    agent_hub_destroy(inbox->hub);
    vec_deinit(&inbox->processes);
    buf_deinit(&inbox->out);
}

struct sonde_error *inbox_probe(const struct inbox_kind *kind)
{
    AUTO_FREE char *path = NULL;
    return agent_library_find(kind->library, &path);
}

int inbox_start(void *state)
{
    struct inbox *inbox = state;
    return plugin_status(inbox->host, inbox->hub ? agent_hub_start(inbox->hub) : NULL);
}

static struct sonde_error *collect(struct inbox *inbox)
{
    uint64_t now = clock_boottime();
    if (inbox->kind->poll)
        inbox->kind->poll(inbox, now);
    if (inbox->hub)
        TRY(agent_hub_drain(inbox->hub));
    for (size_t i = 0; inbox->kind->review && i < inbox->processes.count; i++)
        inbox->kind->review(inbox, &inbox->processes.items[i]->main_thread, inbox->processes.items[i]->state, now);
    TRY(emit(inbox));
    inbox->host->watermark(inbox->host, now - MIN(now, USUAL_DELAY));
    return NULL;
}

static bool wait_for_work(struct inbox *inbox)
{
    uint64_t deadline = clock_boottime() + PERIOD;
    return inbox->hub ? agent_hub_wait(&inbox->hub, 1, deadline) : inbox->host->wait(inbox->host, NULL, 0, deadline);
}

static struct sonde_error *run(struct inbox *inbox)
{
    while (wait_for_work(inbox))
        TRY(collect(inbox));
    if (inbox->kind->poll)
        inbox->kind->poll(inbox, 0);
    if (inbox->hub)
        TRY(agent_hub_finish(inbox->hub));
    if (inbox->hub && !inbox->has_messages)
        inbox->host->note(inbox->host, "%s found nothing to record: a program must %s, and not be static or setuid",
                          inbox->kind->what, inbox->kind->needs);
    return emit(inbox);
}

int inbox_run(void *state)
{
    struct inbox *inbox = state;
    return plugin_status(inbox->host, run(inbox));
}

int inbox_flush(void *state)
{
    struct inbox *inbox = state;
    return plugin_status(inbox->host, collect(inbox));
}
