#include "plugins/ftrace/plan.h"

#include <event-parse.h>
#include <limits.h>
#include <stdio.h>

#include "common/file.h"
#include "common/thread.h"
#include "plugins/ftrace/encode.h"
#include "proto/ftrace.pb-c.h"
#include "proto/message.h"

enum {
    LARGEST_PAGE = 1 << 20,
    LARGEST_ID = UINT16_MAX,
};

// The groups of hiprofiler's events. A namesake in another group, such as somebody's uprobe, is not one of them.
static const char *const schema_groups[] = {
    "binder/", "block/", "ftrace/", "irq/", "kmem/", "power/", "raw_syscalls/", "sched/", "task/", "workqueue/",
};

// Fields that some kernels call otherwise than the schema does.
static const struct {
    const char *kernel, *schema;
} aliases[] = { { "errors", "error" }, { "iowait", "io_wait" } };

static const struct {
    const char *path;
    enum plan_role role;
    const char *pid, *comm;
} roles[] = {
    { "ftrace/print", ROLE_MARKER, "", "" },
    { "raw_syscalls/sys_enter", ROLE_SYSCALL, "", "" },
    { "raw_syscalls/sys_exit", ROLE_SYSCALL, "", "" },
    { "sched/sched_switch", ROLE_SWITCH, "prev_pid", "prev_comm" },
    { "task/task_newtask", ROLE_BIRTH, "pid", "comm" },
    { "task/task_rename", ROLE_RENAME, "pid", "newcomm" },
};

struct format {
    struct tep_handle *tep;
    struct tep_event *event;
    uint32_t long_size;
};

static void format_deinit(struct format *format)
{
    if (format->tep)
        tep_free(format->tep);
}

// `before` and `after` go around the file's text. Its print format is left out: we have no use for it, and it is the
// part that libtraceevent often fails on.
static struct sonde_error *format_read(struct format *format, int dir_fd, const char *path, const char *before,
                                       const char *after)
{
    static pthread_mutex_t parser_lock = PTHREAD_MUTEX_INITIALIZER; // libtraceevent parses in global variables.
    SCOPED(buf) file = { 0 };
    SCOPED(buf) text = { 0 };
    TRY(sonde_error_wrap(file_read(dir_fd, path, MIB, &file), "tracefs"));
    const char *fields = buf_string(&file), *print = strstr(fields, "\nprint fmt:");
    buf_printf(&text, "%s%.*s%s\nprint fmt: \"\"\n", before, (int)(print ? (size_t)(print - fields) : file.size),
               fields, after);
    HOLD(&parser_lock);
    if (text.failed || !(format->tep = tep_alloc()))
        return sonde_error_no_memory();
    tep_set_loglevel(TEP_LOG_NONE);
    tep_set_long_size(format->tep, (int)format->long_size);
    if (tep_parse_format(format->tep, &format->event, buf_string(&text), text.size, "") != 0 || !format->event)
        return sonde_error_create(SONDE_FAILED_PRECONDITION, "cannot understand tracefs %s", path);
    return NULL;
}

static struct field compile_field(const struct format *format, const struct tep_format_field *from)
{
    if (!from || from->offset < 0 || from->size < 0 || from->offset > LARGEST_PAGE || from->size > LARGEST_PAGE)
        return (struct field){ .shape = SHAPE_BYTES };
    struct field field = {
        .offset = (uint32_t)from->offset,
        .size = (uint32_t)from->size,
        .element_size = from->elementsize,
        .is_signed = from->flags & TEP_FIELD_IS_SIGNED,
    };
    if (from->flags & TEP_FIELD_IS_DYNAMIC && field.size == 4)
        field.place = from->flags & TEP_FIELD_IS_RELATIVE ? PLACE_RELATIVE : PLACE_LOCATED;
    else if (!field.size)
        field.place = PLACE_TAIL;
    bool is_pointer = from->flags & TEP_FIELD_IS_POINTER;
    if (field.place == PLACE_FIXED && !(from->flags & TEP_FIELD_IS_ARRAY) && number_has_size(field.size))
        field.is_address = is_pointer || (strcmp(from->type, "unsigned long") == 0 &&
                                          (strstr(from->name, "call") || strstr(from->name, "func") ||
                                           strcmp(from->name, "ip") == 0 || strstr(from->name, "_ip")));
    else if (strstr(from->type, "char") && !strstr(from->type, "unsigned") && !is_pointer)
        field.shape = SHAPE_TEXT;
    else if (from->flags & TEP_FIELD_IS_ARRAY && field.element_size > 1 && number_has_size(field.element_size))
        field.shape = SHAPE_ARRAY;
    else
        field.shape = SHAPE_BYTES;
    return field;
}

// A field of another shape counts as absent.
static struct field find_field(const struct format *format, const char *name, enum field_shape shape)
{
    struct field field = compile_field(format, tep_find_any_field(format->event, name));
    return field.shape == shape ? field : (struct field){ 0 };
}

static uint32_t end_of(const struct tep_format_field *fields, const struct format *format)
{
    uint32_t end = 0;
    for (; fields; fields = fields->next) {
        struct field field = compile_field(format, fields);
        end = MAX(end, field.offset + field.size);
    }
    return end;
}

struct sonde_error *plan_page_layout(int dir_fd, struct page_layout *ret)
{
    SCOPED(format) format = { .long_size = sizeof(long) };
    TRY(format_read(&format, dir_fd, "events/header_page", "name: page\nID: 0\nformat:\n", "\n"));
    struct field commit = find_field(&format, "commit", SHAPE_NUMBER);
    struct field data = compile_field(&format, tep_find_any_field(format.event, "data"));
    *ret = (struct page_layout){ data.offset + data.size, commit.offset, commit.size, data.offset };
    if (commit.size < 4 || commit.offset < 8 || commit.offset + commit.size > data.offset || !data.size)
        return sonde_error_create(SONDE_FAILED_PRECONDITION, "cannot understand tracefs events/header_page");
    return NULL;
}

static const ProtobufCFieldDescriptor *find_schema(const char *path)
{
    for (size_t i = 0; i < COUNT_OF(schema_groups); i++) {
        char member[NAME_MAX];
        size_t size = strlen(schema_groups[i]);
        if (strncmp(path, schema_groups[i], size) != 0)
            continue;
        snprintf(member, sizeof member, "%s_format", path + size);
        return protobuf_c_message_descriptor_get_field_by_name(&pb__ftrace_event__descriptor, member);
    }
    return NULL;
}

// The number of the member that takes this field, or 0.
static uint32_t find_member(const ProtobufCMessageDescriptor *message, const char *name, enum field_shape shape)
{
    for (size_t i = 0; i < COUNT_OF(aliases); i++)
        name = strcmp(name, aliases[i].kernel) == 0 ? aliases[i].schema : name;
    const ProtobufCFieldDescriptor *member = protobuf_c_message_descriptor_get_field_by_name(message, name);
    if (!member)
        return 0;
    enum field_shape taken = member->type == PROTOBUF_C_TYPE_STRING       ? SHAPE_TEXT
                             : member->label == PROTOBUF_C_LABEL_REPEATED ? SHAPE_ARRAY
                                                                          : SHAPE_NUMBER;
    return shape == taken ? member->id : 0;
}

static bool compile_for_schema(struct plan *plan, const struct format *format, const ProtobufCFieldDescriptor *schema)
{
    const ProtobufCMessageDescriptor *message = schema->descriptor;
    plan->number = schema->id;
    plan->caller_name = find_member(message, "caller_str", SHAPE_TEXT);
    for (const struct tep_format_field *from = format->event->format.fields; from; from = from->next) {
        struct field field = compile_field(format, from);
        if (!(field.number = find_member(message, from->name, field.shape)))
            continue;
        // A negative value would take ten bytes, and not fit.
        field.is_signed &=
            protobuf_c_message_descriptor_get_field(message, field.number)->type != PROTOBUF_C_TYPE_UINT32;
        if (!vec_push(&plan->fields, field))
            return false;
    }
    return true;
}

static bool compile_generic(struct plan *plan, const struct format *format, const char *path, struct buf *descriptions)
{
    plan->number = EVENT_TRACEPOINT;
    size_t description = encode_description_begin(descriptions, plan->id, path);
    for (const struct tep_format_field *from = format->event->format.fields; from; from = from->next) {
        struct field field = compile_field(format, from);
        encode_description_field(descriptions, from->name, &field);
        if (!vec_push(&plan->fields, field))
            return false;
    }
    pb_end(descriptions, description);
    return !descriptions->failed;
}

static void find_role(struct plan *plan, const struct format *format, const char *path)
{
    for (size_t i = 0; i < COUNT_OF(roles); i++) {
        if (strcmp(roles[i].path, path) != 0)
            continue;
        plan->role = roles[i].role;
        plan->pid = find_field(format, roles[i].pid, SHAPE_NUMBER);
        plan->comm = find_field(format, roles[i].comm, SHAPE_TEXT);
        plan->clone_flags = find_field(format, "clone_flags", SHAPE_NUMBER);
    }
}

// They are the same in every event of a kernel.
static void find_common_fields(struct plans *plans, const struct format *format)
{
    plans->type = find_field(format, "common_type", SHAPE_NUMBER);
    plans->flags = find_field(format, "common_flags", SHAPE_NUMBER);
    plans->preempt_count = find_field(format, "common_preempt_count", SHAPE_NUMBER);
    plans->pid = find_field(format, "common_pid", SHAPE_NUMBER);
    plans->common_size =
        MAX(end_of(format->event->format.common_fields, format),
            MAX(MAX(plans->type.offset + plans->type.size, plans->pid.offset + plans->pid.size),
                MAX(plans->flags.offset + plans->flags.size, plans->preempt_count.offset + plans->preempt_count.size)));
}

struct sonde_error *plans_add(struct plans *plans, int dir_fd, const struct page_layout *layout, const char *path,
                              bool wanted)
{
    char file[PATH_MAX];
    snprintf(file, sizeof file, "events/%s/format", path);
    SCOPED(format) format = { .long_size = layout->commit_size };
    TRY(format_read(&format, dir_fd, file, "", ""));
    if (!plans->type.size)
        find_common_fields(plans, &format);
    size_t id = (size_t)format.event->id;
    if (!plans->type.size || id > LARGEST_ID || (id < plans->by_id.count && plans->by_id.items[id]))
        return sonde_error_create(SONDE_FAILED_PRECONDITION, "tracefs %s has no usable ID", file);
    while (plans->by_id.count <= id)
        if (!vec_add(&plans->by_id))
            return sonde_error_no_memory();
    struct plan *plan = plans->by_id.items[id] = calloc(1, sizeof *plan);
    if (!plan)
        return sonde_error_no_memory();
    plan->id = (uint32_t)id;
    plan->wanted = wanted;
    plan->least_size =
        MAX(end_of(format.event->format.fields, &format), end_of(format.event->format.common_fields, &format));
    find_role(plan, &format, path);
    const ProtobufCFieldDescriptor *schema = find_schema(path);
    if (!(schema ? compile_for_schema(plan, &format, schema)
                 : compile_generic(plan, &format, path, &plans->descriptions)))
        return sonde_error_no_memory();
    // Our names are those of the architecture that we were built for.
    if (strcmp(path, "raw_syscalls/sys_enter") == 0 && layout->commit_size == sizeof(long))
        encode_syscall_names(&plans->descriptions);
    VEC_EACH(field, &plan->fields)
        plan->has_address |= field->is_address && plan->role != ROLE_MARKER;
    return NULL;
}

void plans_deinit(struct plans *plans)
{
    VEC_EACH(plan, &plans->by_id) {
        if (*plan)
            vec_deinit(&(*plan)->fields);
        free(*plan);
    }
    vec_deinit(&plans->by_id);
    buf_deinit(&plans->descriptions);
}

struct bytes field_bytes(const struct field *field, struct bytes event)
{
    size_t offset = field->offset, size = field->place == PLACE_TAIL ? SIZE_MAX : field->size;
    if (field->place == PLACE_LOCATED || field->place == PLACE_RELATIVE) {
        uint32_t location = (uint32_t)number_load(event.data + offset, sizeof location, false);
        offset = (location & 0xffff) + (field->place == PLACE_RELATIVE ? offset + sizeof location : 0);
        size = location >> 16;
    }
    offset = MIN(offset, event.size);
    size = MIN(size, event.size - offset);
    const uint8_t *data = event.data + offset;
    return (struct bytes){ data, field->shape == SHAPE_TEXT ? strnlen((const char *)data, size) : size };
}
