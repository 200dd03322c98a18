#include "plugins/sysevent/events.h"

#include <inttypes.h>
#include <stdio.h>
#include <strings.h>

#include "common/text.h"
#include "proto/pb.h"

enum {
    LINE_CONTEXT = 1,
    LINE_ID,
    LINE_BOOTTIME = 1000,

    // hisysevent's numbers for `type_`.
    TYPE_FAULT = 1,
    TYPE_BEHAVIOR = 4,
};

static const char *const domain_names[DOMAIN_COUNT] = { "PROCESS", "MEMORY", "KERNEL", "DEVICE" };

static const struct kind {
    const char *name;
    enum domain domain;
    bool is_fault;
} kinds[EVENT_KIND_COUNT] = {
    [PROCESS_START] = { "PROCESS_START", DOMAIN_PROCESS },
    [PROCESS_EXEC] = { "PROCESS_EXEC", DOMAIN_PROCESS },
    [PROCESS_EXIT] = { "PROCESS_EXIT", DOMAIN_PROCESS },
    [PROCESS_CRASH] = { "PROCESS_CRASH", DOMAIN_PROCESS, true },
    [OOM_KILL] = { "OOM_KILL", DOMAIN_MEMORY, true },
    [KERNEL_WARNING] = { "KERNEL_WARNING", DOMAIN_KERNEL, true },
    [KERNEL_ERROR] = { "KERNEL_ERROR", DOMAIN_KERNEL, true },
    [DEVICE_ADD] = { "DEVICE_ADD", DOMAIN_DEVICE },
    [DEVICE_REMOVE] = { "DEVICE_REMOVE", DOMAIN_DEVICE },
    [DEVICE_CHANGE] = { "DEVICE_CHANGE", DOMAIN_DEVICE },
};

static const char *label_of(size_t kind, bool by_domain)
{
    return by_domain ? domain_names[kinds[kind].domain] : kinds[kind].name;
}

static struct sonde_error *unknown_word(const char *word, size_t size, bool by_domain)
{
    SCOPED(buf) known = { 0 };
    for (size_t i = 0; i < EVENT_KIND_COUNT; i++)
        if (!i || label_of(i, by_domain) != label_of(i - 1, by_domain))
            buf_printf(&known, "%s%s", i ? ", " : "", label_of(i, by_domain));
    return sonde_error_create(SONDE_INVALID_ARGUMENT, "there is no %s '%.*s'; choose from %s",
                              by_domain ? "domain" : "event", (int)MIN(size, 100), word, buf_string(&known));
}

// Takes the kinds that `list` does not name out of `wanted`.
static struct sonde_error *narrow(struct events *events, const char *list, bool by_domain)
{
    uint32_t named = 0;
    for (size_t size; *(list += strspn(list, ", ")); list += size) {
        size = strcspn(list, ", ");
        uint32_t matches = 0;
        for (size_t i = 0; i < EVENT_KIND_COUNT; i++)
            if (strlen(label_of(i, by_domain)) == size && strncasecmp(label_of(i, by_domain), list, size) == 0)
                matches |= 1U << i;
        if (!matches)
            return unknown_word(list, size, by_domain);
        named |= matches;
    }
    if (named) {
        events->wanted &= named;
        events->is_chosen = true;
    }
    return NULL;
}

struct sonde_error *events_choose(struct events *events, const char *domains, const char *names)
{
    events->wanted = (1U << EVENT_KIND_COUNT) - 1;
    TRY(narrow(events, domains, true));
    TRY(narrow(events, names, false));
    return events->wanted ? NULL
                          : sonde_error_create(SONDE_INVALID_ARGUMENT,
                                               "none of these events is in these domains; give only one of the lists");
}

void events_deinit(struct events *events)
{
    line_batch_deinit(&events->batch);
    buf_deinit(&events->scratch);
}

bool events_want(const struct events *events, enum domain domain)
{
    for (size_t i = 0; i < EVENT_KIND_COUNT; i++)
        if (kinds[i].domain == domain && (events->wanted & 1U << i))
            return true;
    return false;
}

bool event_begin(struct events *events, enum event_kind kind, uint64_t time)
{
    struct line_batch *batch = &events->batch;
    const struct kind *facts = &kinds[kind];
    if (!(events->wanted & 1U << kind) || !line_batch_admit(batch, &events->gates[kind], facts->name))
        return false;
    time = line_batch_time(batch, time);
    events->line = line_batch_begin(batch);
    pb_put_uint(&batch->out, LINE_ID, batch->id);
    pb_put_uint(&batch->out, LINE_BOOTTIME, time);
    events->context = pb_begin(&batch->out, LINE_CONTEXT);
    buf_printf(&batch->out, "{\"domain_\":\"%s\",\"name_\":\"%s\"", domain_names[facts->domain], facts->name);
    event_number(events, "type_", facts->is_fault ? TYPE_FAULT : TYPE_BEHAVIOR);
    event_number(events, "time_", (int64_t)(batch->host->convert_time(batch->host, time, CLOCK_REALTIME) / NS_PER_MS));
    event_text(events, "level_", facts->is_fault && kind != KERNEL_WARNING ? "CRITICAL" : "MINOR");
    return true;
}

void event_number(struct events *events, const char *key, int64_t value)
{
    buf_printf(&events->batch.out, ",\"%s\":%" PRId64, key, value);
}

void event_text(struct events *events, const char *key, const char *value)
{
    if (!value || !*value)
        return;
    struct buf *out = &events->batch.out, *printable = &events->scratch;
    buf_clear(printable);
    text_append_printable(printable, value, strlen(value));
    buf_printf(out, ",\"%s\":\"", key);
    for (size_t i = 0; i < printable->size; i++) {
        if (printable->data[i] == '"' || printable->data[i] == '\\')
            buf_append_byte(out, '\\');
        buf_append_byte(out, printable->data[i]);
    }
    buf_append_byte(out, '"');
    out->failed |= printable->failed;
}

void event_end(struct events *events, const char *format, ...)
{
    char summary[1280];
    va_list args;
    va_start(args, format);
    vsnprintf(summary, sizeof summary, format, args);
    va_end(args);
    event_text(events, "info_", summary);
    buf_append_byte(&events->batch.out, '}');
    pb_end(&events->batch.out, events->context);
    line_batch_end(&events->batch, events->line);
}
