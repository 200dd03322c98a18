// libsonde-trace.so: what is behind the macros of sonde/trace.h.
#include <pthread.h>
#include <string.h>

#include "plugins/agent/runtime/agent.h"
#include "plugins/frames/program/mark.h"
#include "plugins/timing/program/guard.h"
#include "plugins/timing/program/trace_file.h"

struct section_thread {
    bool has_lost; // Since its last record.
};

static const uint32_t always = 1;

// Open at first, so that an event from before the constructor starts the library.
const uint32_t *sonde_trace_gate = &always;

static enum {
    UNSTARTED,
    SESSIONS_ONLY,
    FILE_TOO
} _Atomic mode;

static AGENT_THREAD_LOCAL struct guard guard;

static void start_once(void)
{
    agent_start(AGENT_SECTIONS);
    mode = trace_file_open() ? FILE_TOO : SESSIONS_ONLY;
    if (mode == SESSIONS_ONLY)
        sonde_trace_gate = (const uint32_t *)&agent_door->calls[AGENT_SECTIONS];
}

static void start(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_once);
}

ALWAYS_INLINE struct agent_writer *current_writer(void)
{
    return agent_is_wanted(AGENT_SECTIONS) ? agent_writer(AGENT_SECTIONS, sizeof(struct section_thread)) : NULL;
}

// Most names are short, and a call of memcpy() would cost more than the copy.
ALWAYS_INLINE uint8_t *copy_text(uint8_t *to, struct bytes text)
{
    if (text.size > 16) {
        memcpy(to, text.data, text.size);
    } else if (text.size >= 8) {
        memcpy(to, text.data, 8);
        memcpy(to + text.size - 8, text.data + text.size - 8, 8);
    } else if (text.size >= 4) {
        memcpy(to, text.data, 4);
        memcpy(to + text.size - 4, text.data + text.size - 4, 4);
    } else if (text.size) {
        to[0] = text.data[0];
        to[text.size / 2] = text.data[text.size / 2];
        to[text.size - 1] = text.data[text.size - 1];
    }
    return to + text.size;
}

ALWAYS_INLINE void write_to_ring(struct agent_writer *writer, uint64_t stamp, struct section_event event)
{
    struct section_thread *thread = (void *)writer->state;
    uint32_t size = (uint32_t)section_record_size(event.type, event.name.size + event.detail.size);
    struct section_record *record = agent_reserve(writer, size);
    if (UNLIKELY(!record)) {
        thread->has_lost = true;
        return;
    }
    ring_prefetch(record);
    record->stamp = stamp;
    record->type = (uint16_t)event.type;
    record->follows_loss = thread->has_lost;
    record->name_size = (uint16_t)event.name.size;
    record->detail_size = (uint16_t)event.detail.size;
    if (event.type != SONDE_TRACE_END) {
        record->value = event.value;
        copy_text(copy_text((uint8_t *)(record + 1), event.name), event.detail);
    }
    thread->has_lost = false;
    atomic_signal_fence(memory_order_seq_cst); // A handler may jump out of here.
    agent_commit(writer, size);
}

static void replay(const struct deferred_event *deferred, uint32_t missed)
{
    struct agent_writer *writer = current_writer();
    if (!deferred) {
        if (writer) {
            agent_drop(writer, missed);
            ((struct section_thread *)writer->state)->has_lost = true;
        }
        if (mode == FILE_TOO)
            trace_file_give_up();
        return;
    }
    struct section_event event;
    memcpy(&event, deferred->data, sizeof event);
    event.name.data = deferred->data + sizeof event;
    event.detail.data = event.name.data + event.name.size;
    if (writer)
        write_to_ring(writer, deferred_stamp(deferred, writer->counts_cycles), event);
    if (mode == FILE_TOO)
        trace_file_write(deferred->boottime, &event);
}

static __attribute__((noinline)) void defer(struct section_event event)
{
    struct bytes parts[] = { { (const uint8_t *)&event, sizeof event }, event.name, event.detail };
    guard_defer(&guard, parts, COUNT_OF(parts));
}

static __attribute__((noinline)) void start_or_write_to_file(struct section_event event)
{
    start();
    if (mode != FILE_TOO)
        return;
    uint64_t time = clock_boottime();
    guard_catch_up(&guard, replay);
    trace_file_write(time, &event);
}

ALWAYS_INLINE void record(struct section_event event)
{
    if (UNLIKELY(!guard_enter(&guard))) {
        defer(event);
        return;
    }
    if (UNLIKELY(atomic_load_explicit(&mode, memory_order_acquire) != SESSIONS_ONLY))
        start_or_write_to_file(event);
    struct agent_writer *writer = current_writer();
    if (LIKELY(writer)) {
        uint64_t stamp = agent_stamp(writer->counts_cycles);
        if (UNLIKELY(guard.deferred)) {
            guard_replay(&guard, replay);
            writer = current_writer();
        }
        if (LIKELY(writer))
            write_to_ring(writer, stamp, event);
    }
    guard_leave(&guard, replay);
}

ALWAYS_INLINE struct bytes text_of(const char *text, size_t size)
{
    return (struct bytes){ (const uint8_t *)text, MIN(size, SONDE_TRACE_MAX_TEXT) };
}

void sonde_trace_event(enum sonde_trace_type type, const char *name, size_t name_size, const char *detail,
                       size_t detail_size, int64_t value)
{
    if (UNLIKELY(type == SONDE_TRACE_FRAME))
        frame_mark_post(text_of(name, name_size));
    if (UNLIKELY(type == SONDE_TRACE_END))
        sonde_trace_end();
    else if (LIKELY(section_operands(type)))
        record((struct section_event){ type, text_of(name, name_size), text_of(detail, detail_size), value });
}

void sonde_trace_end(void)
{
    record((struct section_event){ .type = SONDE_TRACE_END });
}

__attribute__((constructor)) static void start_with_program(void)
{
    if (!guard_enter(&guard))
        return;
    start();
    guard_leave(&guard, replay);
}
