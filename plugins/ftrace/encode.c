#include "plugins/ftrace/encode.h"

#include <sys/syscall.h>

#include "proto/ftrace.pb-c.h"

enum {
    GENERIC_ID = 1,
    GENERIC_NUMBERS = 2,
    GENERIC_TEXTS = 3,
    GENERIC_ARRAYS = 4,
    GENERIC_BLOBS = 5,
    ARRAY_NUMBERS = 1,

    DESCRIPTION_ID = 1,
    DESCRIPTION_NAME = 2,
    DESCRIPTION_FIELD = 3,
    FIELD_NAME = 1,
    FIELD_KIND = 2,
};

static void put_array(struct buf *out, uint32_t number, const struct field *field, struct bytes event, bool zigzag)
{
    struct bytes array = field_bytes(field, event);
    size_t packed = pb_begin(out, number);
    for (size_t at = 0; at + field->element_size <= array.size; at += field->element_size) {
        uint64_t value = number_load(array.data + at, field->element_size, field->is_signed);
        pb_append_varint(out, zigzag ? pb_zigzag((int64_t)value) : value);
    }
    pb_end(out, packed);
}

static void put_schema_fields(struct buf *out, const struct event *event)
{
    VEC_EACH(field, &event->plan->fields) {
        if (field->shape == SHAPE_NUMBER) {
            pb_put_uint(out, field->number, field_number(field, event->bytes));
        } else if (field->shape == SHAPE_ARRAY) {
            put_array(out, field->number, field, event->bytes, false);
        } else {
            struct bytes text = field_bytes(field, event->bytes);
            pb_put_text(out, field->number, text.data, text.size);
        }
    }
    if (event->plan->caller_name)
        pb_put_string(out, event->plan->caller_name, event->caller_name);
}

static void put_generic_fields(struct buf *out, const struct event *event)
{
    pb_put_uint(out, GENERIC_ID, event->plan->id);
    size_t numbers = pb_begin(out, GENERIC_NUMBERS);
    VEC_EACH(field, &event->plan->fields)
        if (field->shape == SHAPE_NUMBER)
            pb_append_varint(out, pb_zigzag((int64_t)field_number(field, event->bytes)));
    pb_end(out, numbers);
    VEC_EACH(field, &event->plan->fields) {
        if (field->shape == SHAPE_ARRAY) {
            size_t array = pb_begin(out, GENERIC_ARRAYS);
            put_array(out, ARRAY_NUMBERS, field, event->bytes, true);
            pb_end(out, array);
        } else if (field->shape != SHAPE_NUMBER) {
            struct bytes bytes = field_bytes(field, event->bytes);
            if (field->shape == SHAPE_TEXT)
                pb_put_text(out, GENERIC_TEXTS, bytes.data, bytes.size);
            else
                pb_put_bytes(out, GENERIC_BLOBS, bytes.data, bytes.size);
        }
    }
}

void encode_event(struct buf *out, const struct plans *plans, const struct event *event)
{
    const struct thread *thread = event->thread;
    size_t whole = pb_begin(out, DETAIL_EVENT);
    pb_put_uint(out, EVENT_TIMESTAMP, event->timestamp);
    pb_put_int(out, EVENT_TGID, thread->tgid);
    pb_put_bytes(out, EVENT_COMM, thread->comm, thread->comm_size);

    size_t common = pb_begin(out, EVENT_COMMON);
    pb_put_uint(out, COMMON_TYPE, event->plan->id);
    pb_put_uint(out, COMMON_FLAGS, field_number(&plans->flags, event->bytes));
    pb_put_uint(out, COMMON_PREEMPT_COUNT, field_number(&plans->preempt_count, event->bytes));
    pb_put_int(out, COMMON_PID, thread->tid);
    pb_end(out, common);

    size_t body = pb_begin(out, event->plan->number);
    if (event->plan->number == EVENT_TRACEPOINT)
        put_generic_fields(out, event);
    else
        put_schema_fields(out, event);
    pb_end(out, body);
    pb_end(out, whole);
}

size_t encode_description_begin(struct buf *out, uint32_t id, const char *path)
{
    size_t description = pb_begin(out, RESULT_TRACEPOINT);
    pb_put_uint(out, DESCRIPTION_ID, id);
    pb_put_string(out, DESCRIPTION_NAME, path);
    return description;
}

static Pb__TracepointField__Kind kind_of(const struct field *field)
{
    switch (field->shape) {
    case SHAPE_TEXT:
        return PB__TRACEPOINT_FIELD__KIND__TEXT;
    case SHAPE_ARRAY:
        return PB__TRACEPOINT_FIELD__KIND__ARRAY;
    case SHAPE_BYTES:
        return PB__TRACEPOINT_FIELD__KIND__BYTES;
    default:
        return field->is_address ? PB__TRACEPOINT_FIELD__KIND__ADDRESS : PB__TRACEPOINT_FIELD__KIND__NUMBER;
    }
}

void encode_description_field(struct buf *out, const char *name, const struct field *field)
{
    size_t entry = pb_begin(out, DESCRIPTION_FIELD);
    pb_put_string(out, FIELD_NAME, name);
    pb_put_uint(out, FIELD_KIND, kind_of(field));
    pb_end(out, entry);
}

void encode_name(struct buf *out, uint32_t member, uint64_t number, const char *name)
{
    size_t entry = pb_begin(out, member);
    pb_put_uint(out, 1, number);
    pb_put_string(out, 2, name);
    pb_end(out, entry);
}

void encode_syscall_names(struct buf *out)
{
    static const struct {
        uint32_t number;
        const char *name;
    } syscalls[] = {
#include "plugins/syscall_list.h"
    };
    for (size_t i = 0; i < COUNT_OF(syscalls); i++)
        encode_name(out, RESULT_SYSCALL, syscalls[i].number, syscalls[i].name);
}
