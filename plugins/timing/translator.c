#include "plugins/timing/translator.h"

#include <fcntl.h>

#include "plugins/support/bridge.h"

#define IDLE_PERIOD (100 * NS_PER_MS)
#define USUAL_DELAY (200 * NS_PER_MS)

static void read_process_name(const struct agent_process *process, char *name, size_t capacity)
{
    AUTO_FD fd = openat(process->proc_fd, "comm", O_RDONLY | O_CLOEXEC);
    ssize_t size = fd < 0 ? 0 : read(fd, name, capacity);
    if (size > 0)
        name[size - 1] = '\0';
}

// Read at once, because a short process is gone by its first drain.
static struct sonde_error *begin_process(void *context, struct agent_process *process)
{
    struct timing_thread *model = process->user = calloc(1, sizeof *model);
    if (!model)
        return sonde_error_no_memory();
    *model = (struct timing_thread){ .pid = process->pid, .process_start_time = process->start_time };
    read_process_name(process, model->process_name, sizeof model->process_name);
    return NULL;
}

static void end_process(void *context, struct agent_process *process)
{
    free(TAKE(process->user));
}

static struct translated_thread *thread_of(struct translator *translator, struct agent_process *process,
                                           struct agent_stream *stream)
{
    struct translated_thread *thread = stream->user;
    if (!thread) {
        if (!(thread = stream->user = calloc(1, translator->kind->thread_size)))
            return NULL;
        *thread = (struct translated_thread){ *(struct timing_thread *)process->user, process };
        thread->timing.tid = stream->tid;
    }
    if (strcmp(thread->timing.name, stream->name) != 0) {
        memcpy(thread->timing.name, stream->name, sizeof stream->name);
        thread->timing.id = 0;
    }
    return thread;
}

// Leaves the start of a record whose end is in the next piece.
static struct sonde_error *translate_piece(struct translator *translator, struct translated_thread *thread,
                                           struct agent_stream *stream)
{
    size_t at = 0;
    for (ssize_t used = 1; used > 0 && at < stream->data.size; at += (size_t)MAX(used, 0)) {
        if (timing_writer_is_full(&translator->writer))
            TRY(timing_writer_flush(&translator->writer));
        struct bytes rest = { stream->data.data + at, stream->data.size - at };
        used = translator->kind->translate(translator, thread, rest);
        stream->is_corrupt = used < 0;
    }
    buf_consume(&stream->data, at);
    return NULL;
}

static struct sonde_error *translate_stream(struct translator *translator, struct agent_process *process,
                                            struct agent_stream *stream)
{
    struct translated_thread *thread = thread_of(translator, process, stream);
    if (!thread)
        return sonde_error_no_memory();
    translator->has_records = true;
    timing_writer_select(&translator->writer, &thread->timing);
    do
        TRY(translate_piece(translator, thread, stream));
    while (!stream->is_corrupt && agent_stream_read_on(stream));
    if (stream->data.failed)
        return sonde_error_no_memory();
    stream->is_corrupt |= stream->data.size > 0;
    translator->has_events |= thread->timing.events > 0;
    buf_clear(&stream->data);
    timing_writer_select(&translator->writer, NULL);
    return NULL;
}

static struct sonde_error *drain_process(void *context, struct agent_process *process, uint64_t horizon)
{
    VEC_EACH(stream, &process->streams)
        if ((*stream)->data.size)
            TRY(translate_stream(context, process, *stream));
    return NULL;
}

static void end_stream(void *context, struct agent_process *process, struct agent_stream *stream)
{
    struct translator *translator = context;
    timing_writer_select(&translator->writer, NULL);
    free(TAKE(stream->user));
}

// No failure, because the program may load the library later.
static struct sonde_error *lacks_agent(void *context, const struct sonde_target *target)
{
    struct translator *translator = context;
    translator->host->note(translator->host, "process %d is not ready for %s: it must be %s", target->pid,
                           translator->kind->what, translator->kind->requirement);
    return NULL;
}

static const struct agent_hub_calls hub_calls = {
    .begin_process = begin_process,
    .drain = drain_process,
    .end_stream = end_stream,
    .end_process = end_process,
    .lacks_agent = lacks_agent,
};

struct sonde_error *translator_init(struct translator *translator, const struct sonde_host *host,
                                    const struct translator_kind *kind, struct bytes config, uint32_t thread_buffer_kb)
{
    *translator = (struct translator){ host, kind, .delay = USUAL_DELAY };
    timing_writer_init(&translator->writer, host);
    if (!host->is_targeted(host))
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "%s needs a process or a command to record", kind->what);
    TRY(triggers_init(&translator->writer.judge.triggers, host, kind->judges));
    struct agent_hub_options options = {
        .source = kind->source,
        .what = kind->what,
        .config = config,
        .ring_size = MIN(thread_buffer_kb, MIB) * KIB,
        .is_blocking = true,
        .in_pieces = true,
        .calls = &hub_calls,
        .context = translator,
    };
    return agent_hub_create(host, &options, &translator->hub);
}

void translator_deinit(struct translator *translator)
{
    agent_hub_destroy(translator->hub);
    timing_writer_deinit(&translator->writer);
}

int translator_start(void *state)
{
    struct translator *translator = state;
    return plugin_status(translator->host, agent_hub_start(translator->hub));
}

static struct sonde_error *collect(struct translator *translator)
{
    TRY(agent_hub_drain(translator->hub));
    TRY(timing_writer_flush(&translator->writer));
    uint64_t horizon = agent_hub_horizon_time(translator->hub);
    timing_judge_review(&translator->writer.judge, horizon);
    translator->host->watermark(translator->host, horizon - MIN(horizon, translator->delay));
    return NULL;
}

static struct sonde_error *run(struct translator *translator)
{
    while (agent_hub_wait(&translator->hub, 1, clock_boottime() + IDLE_PERIOD))
        TRY(collect(translator));
    TRY(agent_hub_finish(translator->hub));
    if (!translator->has_records)
        translator->host->note(translator->host, "%s found nothing to record: a program must be %s, and not setuid",
                               translator->kind->what, translator->kind->requirement);
    else if (!translator->has_events)
        translator->host->note(translator->host, "%s found nothing that passes its filters; %s", translator->kind->what,
                               translator->kind->filter_hint);
    return timing_writer_flush(&translator->writer);
}

int translator_run(void *state)
{
    struct translator *translator = state;
    return plugin_status(translator->host, run(translator));
}

int translator_flush(void *state)
{
    struct translator *translator = state;
    return plugin_status(translator->host, collect(translator));
}
