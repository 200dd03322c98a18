#include "plugins/support/timing_writer.h"

#include "common/text.h"
#include "plugins/support/bridge.h"

enum {
    // TimingRecord
    FIELD_DEFINITIONS = 1,
    FIELD_BATCHES = 2,
    // TimingBatch
    FIELD_THREAD = 1,
    FIELD_START_TIME = 2,
    FIELD_EVENT_NUMBER = 3,
    FIELD_EVENTS = 4,
};

void timing_writer_init(struct timing_writer *writer, const struct sonde_host *host)
{
    *writer = (struct timing_writer){ .host = host };
    stack_table_init(&writer->table);
}

void timing_writer_deinit(struct timing_writer *writer)
{
    timing_judge_deinit(&writer->judge);
    stack_table_deinit(&writer->table);
    buf_deinit(&writer->batch);
    buf_deinit(&writer->payload);
}

static void define_thread(struct timing_writer *writer, struct timing_thread *thread)
{
    text_repair_utf8(thread->name, strlen(thread->name));
    text_repair_utf8(thread->process_name, strlen(thread->process_name));
    Pb__StackThread definition = PB__STACK_THREAD__INIT;
    definition.pid = thread->pid;
    definition.tid = thread->tid;
    definition.name = thread->name;
    definition.process_name = thread->process_name;
    definition.process_start_time = thread->process_start_time;
    thread->id = stack_table_add_thread(&writer->table, &definition);
}

static void end_batch(struct timing_writer *writer)
{
    struct timing_thread *thread = writer->thread;
    struct buf *out = &writer->payload;
    out->failed |= writer->batch.failed;
    if (!writer->batch.size)
        return;
    if (!stack_id_is_valid(&writer->table.threads, thread->id))
        define_thread(writer, thread);
    size_t batch = pb_begin(out, FIELD_BATCHES);
    pb_put_uint(out, FIELD_THREAD, thread->id);
    pb_put_uint(out, FIELD_START_TIME, writer->batch_time);
    pb_put_uint(out, FIELD_EVENT_NUMBER, writer->batch_number);
    pb_put_bytes(out, FIELD_EVENTS, writer->batch.data, writer->batch.size);
    pb_end(out, batch);
    writer->events += (uint32_t)(thread->events - writer->batch_number);
    buf_clear(&writer->batch);
}

void timing_writer_select(struct timing_writer *writer, struct timing_thread *thread)
{
    if (thread == writer->thread)
        return;
    end_batch(writer);
    writer->thread = thread;
}

void timing_writer_gap(struct timing_writer *writer, struct timing_thread *thread)
{
    if (thread == writer->thread)
        end_batch(writer);
    thread->events++;
    writer->judge.has_gap = true;
}

struct sonde_error *timing_writer_flush(struct timing_writer *writer)
{
    const struct sonde_host *host = writer->host;
    end_batch(writer);
    SCOPED(buf) definitions = { 0 };
    TRY(stack_table_take(&writer->table, &definitions, FIELD_DEFINITIONS));
    if (definitions.size && !host->define(host, definitions.data, definitions.size))
        return sonde_error_create(SONDE_RESOURCE_EXHAUSTED, "the session has no room for more names");
    if (timing_judge_has_rules(&writer->judge) && !writer->payload.failed) {
        TRY(timing_judge_read(&writer->judge, buf_bytes(&definitions)));
        TRY(timing_judge_read(&writer->judge, buf_bytes(&writer->payload)));
        writer->judge.has_gap = false;
    }
    if (writer->payload.size || writer->payload.failed)
        TRY(plugin_emit(host, &writer->payload, writer->events));
    writer->events = 0;
    if (host->renew(host)) {
        stack_table_renew(&writer->table);
        timing_judge_forget_ids(&writer->judge);
    }
    return NULL;
}

void timing_put_write(struct timing_writer *writer, uint64_t time, const char *watch, uint32_t writer_frame,
                      int64_t value, Pb__TimingBatch__Reading reading)
{
    timing_put_other(writer, time, PB__TIMING_BATCH__TYPE__WRITE);
    timing_put_text(writer, bytes_of_string(watch));
    timing_put_number(writer, writer_frame);
    timing_put_number(writer, pb_zigzag(value));
    timing_put_number(writer, reading);
}
