// Encodes and emits the records of timing.proto, for the plugins that time sections, calls and writes.
//
//     timing_writer_select(writer, &thread);
//     timing_put_call(writer, time, stack_table_frame(&writer->table, module, start, name, 0));
//     timing_put_end(writer, later);
//     if (timing_writer_is_full(writer))
//         TRY(timing_writer_flush(writer));
//
// An id from `table` lasts until a flush begins a new generation: ask stack_id_is_valid() before using a kept one.
// Flush before moving the watermark. Running out of memory is sticky, and the next flush fails.
#pragma once

#include <sonde/plugin.h>

#include "plugins/support/stack_table.h"
#include "plugins/support/timing_judge.h"
#include "proto/timing.pb-c.h"

// The caller fills in the first part and zeroes the rest. After a change of name, set `id` to 0.
struct timing_thread {
    int32_t pid, tid;
    char name[16], process_name[64];
    uint64_t process_start_time;

    uint32_t id;
    uint64_t events; // So far, lost ones included.
    uint64_t time;   // Of its latest event. An earlier time is raised to this.
};

struct timing_writer {
    const struct sonde_host *host;
    struct stack_table table;
    struct timing_thread *thread; // The selected one.
    struct buf batch;             // Its events since `batch_time`.
    uint64_t batch_time, batch_number;
    struct buf payload;        // The finished batches.
    uint32_t events;           // In those.
    struct timing_judge judge; // It has the rules that the plugin gives it with triggers_init().
};

void timing_writer_init(struct timing_writer *writer, const struct sonde_host *host);
void timing_writer_deinit(struct timing_writer *writer);

// The events that follow are this thread's, also after a flush. Select another or NULL before it is moved or freed.
// A change of thread costs about 16 bytes.
void timing_writer_select(struct timing_writer *writer, struct timing_thread *thread);

// Some events of this thread are missing here, so its open calls stay unfinished. Tell the host's loss() as well.
void timing_writer_gap(struct timing_writer *writer, struct timing_thread *thread);

static inline bool timing_writer_is_full(const struct timing_writer *writer)
{
    return writer->payload.size + writer->batch.size >= 60 * KIB;
}

// Defines what is new, emits the events, and begins a new generation if the host asks for one.
struct sonde_error *timing_writer_flush(struct timing_writer *writer);

// Begins an event. Its operands follow, by timing_put_number() and timing_put_text().
static inline void timing_put_head(struct timing_writer *writer, uint64_t time, Pb__TimingBatch__Kind kind)
{
    struct timing_thread *thread = writer->thread;
    time = MAX(time, thread->time);
    if (UNLIKELY(!writer->batch.size)) {
        writer->batch_time = thread->time = time;
        writer->batch_number = thread->events;
    }
    pb_append_varint(&writer->batch, (time - thread->time) << 2 | kind);
    thread->time = time;
    thread->events++;
}

static inline void timing_put_number(struct timing_writer *writer, uint64_t number)
{
    pb_append_varint(&writer->batch, number);
}

static inline void timing_put_text(struct timing_writer *writer, struct bytes text)
{
    timing_put_number(writer, text.size ? (uint64_t)stack_table_string(&writer->table, text) << 1 : 0);
}

static inline void timing_put_other(struct timing_writer *writer, uint64_t time, Pb__TimingBatch__Type type)
{
    timing_put_head(writer, time, PB__TIMING_BATCH__KIND__OTHER);
    timing_put_number(writer, type);
}

// Whole events.

static inline void timing_put_call(struct timing_writer *writer, uint64_t time, uint32_t frame)
{
    timing_put_head(writer, time, PB__TIMING_BATCH__KIND__CALL);
    timing_put_number(writer, frame);
}

static inline void timing_put_end(struct timing_writer *writer, uint64_t time)
{
    timing_put_head(writer, time, PB__TIMING_BATCH__KIND__END);
}

void timing_put_write(struct timing_writer *writer, uint64_t time, const char *watch, uint32_t writer_frame,
                      int64_t value, Pb__TimingBatch__Reading reading);
