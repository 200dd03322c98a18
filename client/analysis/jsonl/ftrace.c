// ftrace.proto: a line for each event, under the kernel's names.
#include <stdio.h>

#include "client/analysis/jsonl/source.h"
#include "common/text.h"
#include "proto/ftrace.pb-c.h"
#include "proto/message.h"

#define KIND(name) PB__TRACEPOINT_FIELD__KIND__##name

// Kept as its name and, for each field, a letter for its kind and its name: all of them terminated.
static bool define_tracepoint(struct jsonl_source *source, const Pb__TracepointDescription *description)
{
    struct buf *text = &source->stream->scratch;
    buf_clear(text);
    buf_append(text, description->name, strlen(description->name) + 1);
    for (size_t i = 0; i < description->n_fields; i++) {
        const Pb__TracepointField *field = description->fields[i];
        if ((unsigned)field->kind > KIND(BYTES))
            return false;
        buf_append_byte(text, (uint8_t)('a' + field->kind));
        buf_append(text, field->name, strlen(field->name) + 1);
    }
    return jsonl_define(source, TERM_EVENT, description->id, (struct term){ buf_bytes(text) });
}

static void write_address(struct jsonl_source *source, const char *key, uint64_t address)
{
    const char *symbol = jsonl_find_string(source, TERM_SYMBOL, address);
    if (symbol)
        json_c_string(&source->stream->line, key, symbol);
    else
        json_address(&source->stream->line, key, address);
}

static bool write_tracepoint_fields(struct jsonl_source *source, const char *name, const Pb__TracepointEvent *event)
{
    struct buf *out = &source->stream->line;
    size_t number = 0, text = 0, array = 0, blob = 0;
    for (const char *field = name + strlen(name) + 1; *field; field += strlen(field) + 1) {
        int kind = *field - 'a';
        json_c_string(out, NULL, field + 1);
        buf_append_byte(out, ':');
        if (kind == KIND(NUMBER) && number < event->n_numbers) {
            json_int64(out, NULL, event->numbers[number++]);
        } else if (kind == KIND(ADDRESS) && number < event->n_numbers) {
            write_address(source, NULL, (uint64_t)event->numbers[number++]);
        } else if (kind == KIND(TEXT) && text < event->n_texts) {
            json_c_string(out, NULL, event->texts[text++]);
        } else if (kind == KIND(BYTES) && blob < event->n_blobs) {
            json_hex(out, NULL, bytes_of_binary(event->blobs[blob++]));
        } else if (kind == KIND(ARRAY) && array < event->n_arrays) {
            json_open(out, NULL, '[');
            for (size_t i = 0; i < event->arrays[array]->n_numbers; i++)
                json_int64(out, NULL, event->arrays[array]->numbers[i]);
            buf_append_byte(out, ']');
            array++;
        } else {
            return false;
        }
    }
    return true;
}

static void write_names(struct jsonl_source *source, const Pb__FtraceEvent *event)
{
    struct buf *out = &source->stream->line;
    if (event->event_case == PB__FTRACE_EVENT__EVENT_SYS_ENTER_FORMAT)
        json_c_string(out, "syscall", jsonl_find_string(source, TERM_SYSCALL, event->sys_enter_format->id));
    else if (event->event_case == PB__FTRACE_EVENT__EVENT_SYS_EXIT_FORMAT)
        json_c_string(out, "syscall", jsonl_find_string(source, TERM_SYSCALL, event->sys_exit_format->id));
    else if (event->event_case == PB__FTRACE_EVENT__EVENT_WORKQUEUE_EXECUTE_START_FORMAT)
        write_address(source, "function", event->workqueue_execute_start_format->function);
    else if (event->event_case == PB__FTRACE_EVENT__EVENT_SCHED_BLOCKED_REASON_FORMAT)
        write_address(source, "function", event->sched_blocked_reason_format->caller);
}

static bool write_event(struct jsonl_source *source, uint32_t cpu, const Pb__FtraceEvent *event)
{
    const ProtobufCFieldDescriptor *member =
        protobuf_c_message_descriptor_get_field(event->base.descriptor, event->event_case);
    if (!member)
        return true;
    char typed_name[80];
    snprintf(typed_name, sizeof typed_name, "%.*s", (int)(strlen(member->name) - strlen("_format")), member->name);
    bool is_typed = event->event_case != PB__FTRACE_EVENT__EVENT_TRACEPOINT;
    const char *name = is_typed ? typed_name : jsonl_find_string(source, TERM_EVENT, event->tracepoint->id);
    if (!name)
        return false;

    struct buf *out = jsonl_begin_record(source, event->timestamp + source->clock_offset, name);
    json_number(out, "cpu", cpu);
    json_number(out, "pid", event->tgid);
    json_number(out, "tid", event->common_fields ? event->common_fields->pid : 0);
    json_c_string(out, "thread", event->comm);
    write_names(source, event);
    json_open(out, "fields", '{');
    if (is_typed)
        json_fields(out, *(ProtobufCMessage *const *)((const char *)event + member->offset), NULL);
    else if (!write_tracepoint_fields(source, name, event->tracepoint))
        return false;
    buf_append_byte(out, '}');
    jsonl_end_record(source);
    return true;
}

bool jsonl_translate_ftrace(struct jsonl_source *source, const struct record *record, ProtobufCMessage *payload)
{
    const Pb__TracePluginResult *result = (const Pb__TracePluginResult *)payload;
    const Pb__ClockSnapshot *clocks = &source->stream->clocks;
    bool fine = true;
    for (size_t i = 0; i < result->n_ftrace_cpu_stats; i++) {
        if (strcmp(result->ftrace_cpu_stats[i]->trace_clock, "mono") == 0)
            source->clock_offset = clocks->boottime - clocks->monotonic;
        jsonl_write_message(source, record->boottime, "ftrace_cpu_stats", &result->ftrace_cpu_stats[i]->base);
    }
    for (size_t i = 0; i < result->n_comm_dict; i++)
        jsonl_write_message(source, record->boottime, "comm_dict", &result->comm_dict[i]->base);
    for (size_t i = 0; i < result->n_symbols_detail; i++)
        fine &= jsonl_define_string(source, TERM_SYMBOL, result->symbols_detail[i]->symbol_addr,
                                    result->symbols_detail[i]->symbol_name);
    for (size_t i = 0; i < result->n_syscall_names; i++)
        fine &= jsonl_define_string(source, TERM_SYSCALL, result->syscall_names[i]->id, result->syscall_names[i]->name);
    for (size_t i = 0; i < result->n_tracepoints; i++)
        fine &= define_tracepoint(source, result->tracepoints[i]);
    for (size_t i = 0; i < result->n_ftrace_cpu_detail; i++) {
        const Pb__FtraceCpuDetailMsg *detail = result->ftrace_cpu_detail[i];
        for (size_t j = 0; j < detail->n_event; j++)
            fine &= write_event(source, detail->cpu, detail->event[j]);
    }
    return fine;
}
