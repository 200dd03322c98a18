// native_hook.proto: a line for each event. A stack is kept as the JSON of its frames.
#include "client/analysis/jsonl/source.h"
#include "common/clock.h"
#include "proto/message.h"

#define EVENT(name) PB__NATIVE_HOOK_DATA__EVENT_##name

static bool define_frame(struct jsonl_source *source, const Pb__FrameMap *map)
{
    struct buf *json = &source->stream->scratch;
    const Pb__Frame *frame = map->frame;
    if (!frame)
        return false;
    buf_clear(json);
    jsonl_write_frame(source->stream, json, jsonl_find_string(source, TERM_STRING, frame->symbol_name_id),
                      jsonl_find_string(source, TERM_MODULE, frame->file_path_id),
                      frame->offset + frame->symbol_offset);
    return jsonl_define(source, TERM_FRAME, map->id, (struct term){ buf_bytes(json) });
}

// With offline_symbolization, each mapping follows the symbol table of its file.
static bool define_symbols(struct jsonl_source *source, const Pb__SymbolTable *message)
{
    if (!jsonl_make_room(source, 3 * protobuf_c_message_get_packed_size(&message->base) + sizeof *message))
        return false;
    struct heap_symbol_table *table = vec_add(&source->symbol_tables);
    AUTO(sonde_error) err = table ? message_copy(&message->base, &table->message) : sonde_error_no_memory();
    source->stream->failed |= err || !heap_symbol_table_index(table);
    struct term index = { .number = source->symbol_tables.count - 1 };
    return !source->stream->failed && jsonl_define(source, TERM_SYMBOL, message->file_path_id, index);
}

// The mappings of a process are a chain from its newest. `number` is one more than the index of the next.
static bool define_mapping(struct jsonl_source *source, const Pb__MapsInfo *mapping)
{
    const struct term *older = jsonl_find(source, TERM_MAPPING, mapping->pid);
    struct term term = { { (const uint8_t *)mapping, sizeof *mapping },
                         older ? (uint64_t)(older - source->terms.items) + 1 : 0 };
    return jsonl_define(source, TERM_MAPPING, mapping->pid, term);
}

static void write_frame_at(struct jsonl_source *source, int32_t pid, uint64_t ip)
{
    const char *module = NULL;
    struct heap_symbol symbol = { .address = ip };
    for (const struct term *term = jsonl_find(source, TERM_MAPPING, (uint32_t)pid); term;
         term = term->number ? &source->terms.items[term->number - 1] : NULL) {
        const Pb__MapsInfo *mapping = (const void *)term->text.data;
        if (ip < mapping->start || ip >= mapping->end)
            continue;
        module = jsonl_find_string(source, TERM_MODULE, mapping->file_path_id);
        symbol.address = ip - mapping->start + mapping->offset;
        const struct term *table = jsonl_find(source, TERM_SYMBOL, mapping->file_path_id);
        if (table)
            symbol = heap_symbol_table_find(&source->symbol_tables.items[table->number], symbol.address);
        break;
    }
    AUTO_FREE char *name = symbol.name.size ? strndup((const char *)symbol.name.data, symbol.name.size) : NULL;
    jsonl_write_frame(source->stream, &source->stream->line, name, module, symbol.address);
}

static bool define_stack(struct jsonl_source *source, const Pb__StackMap *stack)
{
    struct buf *json = &source->stream->line;
    buf_clear(json);
    size_t count = stack->n_frame_map_id ? stack->n_frame_map_id : stack->n_ip, i;
    for (i = 0; i < count && json->size < JSONL_LONGEST_STACK; i++) {
        uint64_t frame = stack->n_frame_map_id ? stack->frame_map_id[i] : stack->ip[i];
        if (!stack->n_frame_map_id && frame >> HEAP_PSEUDO_SHIFT != HEAP_PSEUDO_FRAME)
            write_frame_at(source, stack->pid, frame);
        else if (!jsonl_write_term(source, NULL, TERM_FRAME, (uint32_t)frame))
            return false;
    }
    source->stream->failed |= json->failed;
    struct term term = { buf_bytes(json), i < count ? PB__STACK_END__STACK_END_DEPTH_LIMIT : stack->end };
    return jsonl_define(source, TERM_STACK, stack->id, term);
}

// 0 if the event has no such field.
static uint32_t id_in(const ProtobufCMessage *event, const char *name)
{
    const ProtobufCFieldDescriptor *field = protobuf_c_message_descriptor_get_field_by_name(event->descriptor, name);
    return field ? *(const uint32_t *)((const char *)event + field->offset) : 0;
}

static bool write_event(struct jsonl_source *source, const struct record *record, const Pb__NativeHookData *data)
{
    static const char *const resolved[] = { "frame_info", "stack_id", "thread_name_id", NULL };
    const ProtobufCFieldDescriptor *member =
        protobuf_c_message_descriptor_get_field(data->base.descriptor, data->event_case);
    if (!member)
        return true;
    const ProtobufCMessage *event = *(ProtobufCMessage *const *)((const char *)data + member->offset);
    const Pb__ClockSnapshot *clocks = &source->stream->clocks;
    uint64_t realtime = data->tv_sec * NS_PER_S + data->tv_nsec;
    struct buf *out = jsonl_begin_record(
        source, realtime ? realtime - clocks->realtime + clocks->boottime : record->boottime, member->name);
    json_fields(out, event, resolved);
    const char *thread = jsonl_find_string(source, TERM_THREAD, id_in(event, "thread_name_id"));
    if (thread)
        json_c_string(out, "thread", thread);
    uint32_t id = id_in(event, data->event_case == EVENT(STATISTICS_EVENT) ? "callstack_id" : "stack_id");
    const struct term *stack = jsonl_find(source, TERM_STACK, id);
    if (stack) {
        json_open(out, "stack", '[');
        json_raw(out, NULL, stack->text);
        buf_append_byte(out, ']');
        json_enum(out, "stack_end", &pb__stack_end__descriptor, (int)stack->number);
    } else if (id) {
        return false;
    }
    jsonl_end_record(source);
    return true;
}

static bool translate(struct jsonl_source *source, const struct record *record, const Pb__NativeHookData *data)
{
    switch (data->event_case) {
    case EVENT(FILE_PATH):
        return jsonl_define_string(source, TERM_MODULE, data->file_path->id, data->file_path->name);
    case EVENT(SYMBOL_NAME):
        return jsonl_define_string(source, TERM_STRING, data->symbol_name->id, data->symbol_name->name);
    case EVENT(THREAD_NAME_MAP):
        return jsonl_define_string(source, TERM_THREAD, data->thread_name_map->id, data->thread_name_map->name);
    case EVENT(MAPS_INFO):
        return define_mapping(source, data->maps_info);
    case EVENT(SYMBOL_TAB):
        return define_symbols(source, data->symbol_tab);
    case EVENT(FRAME_MAP):
        return define_frame(source, data->frame_map);
    case EVENT(STACK_MAP):
        return define_stack(source, data->stack_map);
    default:
        return write_event(source, record, data);
    }
}

bool jsonl_translate_heap(struct jsonl_source *source, const struct record *record, ProtobufCMessage *payload)
{
    const Pb__BatchNativeHookData *batch = (const Pb__BatchNativeHookData *)payload;
    bool fine = true;
    for (size_t i = 0; fine && i < batch->n_events; i++)
        fine = translate(source, record, batch->events[i]);
    return fine;
}
