#include "plugins/agent/message.h"

#include "plugins/agent/runtime/agent.h"

struct message_thread {
    uint32_t known_dropped;
};

static AGENT_THREAD_LOCAL volatile bool is_busy[AGENT_SOURCE_COUNT];

static void post(struct agent_writer *writer, size_t capacity, agent_compose_fn *compose, const void *event)
{
    uint64_t stamp = agent_stamp(writer->counts_cycles);
    struct agent_message *message = agent_reserve(writer, (uint32_t)agent_message_span(capacity));
    if (!message)
        return;
    struct message_thread *thread = (void *)writer->state;
    uint32_t dropped = atomic_load(&writer->ring->dropped);
    size_t size = compose(message + 1, event, writer->ring->config);
    *message = (struct agent_message){ stamp, (uint32_t)size, dropped != thread->known_dropped };
    thread->known_dropped = dropped;
    agent_commit(writer, (uint32_t)agent_message_span(size));
}

void agent_post(enum agent_source source, size_t capacity, agent_compose_fn *compose, const void *event)
{
    if (!agent_is_wanted(source))
        return;
    if (is_busy[source]) {
        if (agent_writers[source])
            agent_drop(agent_writers[source], 1);
        return;
    }
    is_busy[source] = true;
    struct agent_writer *writer = agent_writer(source, sizeof(struct message_thread));
    if (writer)
        post(writer, capacity, compose, event);
    is_busy[source] = false;
}

static struct agent_writer *idle_writer(enum agent_source source)
{
    if (!agent_is_wanted(source) || is_busy[source])
        return NULL;
    is_busy[source] = true;
    struct agent_writer *writer = agent_writer(source, sizeof(struct message_thread));
    is_busy[source] = false;
    return writer;
}

void agent_post_loss(enum agent_source source)
{
    struct agent_writer *writer = idle_writer(source);
    if (writer)
        agent_drop(writer, 1);
}

const void *agent_post_config(enum agent_source source)
{
    const struct agent_writer *writer = idle_writer(source);
    return writer && writer->config_size ? writer->ring->config : NULL;
}
