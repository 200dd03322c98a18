// calls-plugin: every call in programs that were built with -finstrument-functions.
#include "plugins/builtin.h"
#include "plugins/support/bridge.h"
#include "plugins/timing/functions.h"
#include "plugins/timing/translator.h"

#define LIBRARY "libsonde-calls.so"

// With a minimum duration, a call is written only at its thread's first event after that time.
#define DELAY_OF_HELD_CALLS (5 * NS_PER_S)

enum {
    LONGEST_RUN = 2048, // Records between two looks at whether the writer is full.
};

struct calls {
    struct translator translator;
    struct function_files files;
};

struct call_thread {
    struct translated_thread base;
    uint32_t floor, depth; // The calls between these depths are open in the trace.
    struct function_file *files[CALLS_MAX_MODULES];
};

static void put_call(struct translator *translator, struct call_thread *thread, const struct call_record *record)
{
    struct timing_writer *writer = &translator->writer;
    if (UNLIKELY(record->kind & CALL_FOLLOWS_LOSS || record->depth > thread->depth)) {
        timing_writer_gap(writer, &thread->base.timing);
        thread->floor = thread->depth = record->depth;
    }
    uint64_t time = agent_hub_time(translator->hub, record->stamp);
    for (; thread->depth > MAX(record->depth, thread->floor); thread->depth--)
        timing_put_end(writer, time);
    thread->depth = record->depth;
    thread->floor = MIN(thread->floor, thread->depth);
    if ((record->kind & ~CALL_FOLLOWS_LOSS) == CALL_ENTER) {
        timing_put_call(writer, time, function_frame(thread->files[record->module], &writer->table, record->offset));
        thread->depth++;
    }
}

// put_call() for a run of plain calls and returns, with everything in registers. Gives how many it has taken.
static size_t put_plain_calls(struct translator *translator, struct call_thread *thread,
                              const struct call_record *records, size_t count)
{
    struct timing_writer *writer = &translator->writer;
    count = MIN(count, (size_t)LONGEST_RUN);
    uint8_t *to = writer->batch.size ? buf_reserve(&writer->batch, count * 2 * PB_MAX_VARINT) : NULL;
    if (!to)
        return 0;
    const struct stamp_clock clock = *agent_hub_clock(translator->hub);
    uint64_t previous = thread->base.timing.time;
    uint32_t depth = thread->depth, floor = thread->floor;
    const struct call_record *record = records;
    for (; record < records + count; record++) {
        uint64_t time = stamp_clock_time(&clock, record->stamp);
        time = MAX(time, previous);
        uint64_t head = (time - previous) << 2;
        struct function_file *file = thread->files[record->module];
        if (record->kind == CALL_LEAVE && record->depth + 1u == depth && depth > floor) {
            to = pb_write_varint(to, head | PB__TIMING_BATCH__KIND__END);
            depth--;
        } else if (record->kind == CALL_ENTER && record->depth == depth && file) {
            uint32_t frame = function_frame(file, &writer->table, record->offset);
            to = pb_write_varint(pb_write_varint(to, head | PB__TIMING_BATCH__KIND__CALL), frame);
            depth++;
        } else {
            break;
        }
        previous = time;
    }
    writer->batch.size = (size_t)(to - writer->batch.data);
    thread->base.timing.time = previous;
    thread->base.timing.events += (size_t)(record - records);
    thread->depth = depth;
    return (size_t)(record - records);
}

static ssize_t translate(struct translator *translator, struct translated_thread *base, struct bytes records)
{
    struct call_thread *thread = (struct call_thread *)base;
    size_t at = 0;
    while (at + sizeof(struct call_record) <= records.size && !timing_writer_is_full(&translator->writer)) {
        const struct call_record *record = (const void *)(records.data + at);
        at += sizeof *record;
        unsigned kind = record->kind & ~CALL_FOLLOWS_LOSS;
        if (LIKELY(kind == CALL_LEAVE || (kind == CALL_ENTER && thread->files[record->module]))) {
            put_call(translator, thread, record);
            at +=
                sizeof *record * put_plain_calls(translator, thread, record + 1, (records.size - at) / sizeof *record);
            continue;
        }
        if (kind != CALL_MODULE)
            return -1;
        if (records.size - at < sizeof(struct call_module))
            return (ssize_t)(at - sizeof *record);
        at += sizeof(struct call_module);
        thread->files[record->module] = function_files_get(&((struct calls *)translator)->files, translator->host,
                                                           base->process, (const void *)(record + 1));
    }
    return (ssize_t)at;
}

static const struct translator_kind kind = {
    .source = AGENT_CALLS,
    .what = "call tracing",
    .requirement = "built with -finstrument-functions, linked dynamically, and launched by the session or with "
                   "LD_PRELOAD=" LIBRARY,
    .filter_hint = "rules that name functions need the symbol table on the device",
    .thread_size = sizeof(struct call_thread),
    .judges = TRIGGER_ON(RULE_DURATION),
    .translate = translate,
};

// The colon of "MODULE:FUNCTION" is one that stands alone, unlike those of "ns::name".
static const char *find_module_end(const char *rule)
{
    for (const char *colon = strchr(rule, ':'); colon; colon = strchr(colon + strspn(colon, ":"), ':'))
        if (colon[1] != ':')
            return colon;
    return NULL;
}

static void append_pattern(struct buf *settings, const char *pattern, size_t size)
{
    buf_append(settings, size ? pattern : "*", MAX(size, 1));
    buf_append_byte(settings, '\0');
}

static void append_rules(struct buf *settings, char sign, char *const *rules, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const char *colon = find_module_end(rules[i]), *function = colon ? colon + 1 : rules[i];
        buf_append_byte(settings, (uint8_t)sign);
        append_pattern(settings, rules[i], colon ? (size_t)(colon - rules[i]) : 0);
        append_pattern(settings, function, strlen(function));
    }
}

static uint64_t duration_in_stamps(uint64_t ns)
{
    struct stamp_clock clock;
    stamp_clock_init(&clock);
    return stamp_clock_span(&clock, ns);
}

static struct sonde_error *configure(struct calls *calls, const struct sonde_host *host, struct bytes encoded)
{
    AUTO_PB(Pb__CallsConfig) config = NULL;
    TRY(plugin_unpack_config(&pb__calls_config__descriptor, encoded.data, encoded.size, &config));
    if (config->min_duration_ns > 3600 * NS_PER_S)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "the minimum duration of calls can be 1h at most");
    SCOPED(buf) settings = { 0 };
    struct calls_settings head = { duration_in_stamps(config->min_duration_ns), config->max_depth,
                                   config->n_include > 0 };
    buf_append(&settings, &head, sizeof head);
    append_rules(&settings, '+', config->include, config->n_include);
    append_rules(&settings, '-', config->exclude, config->n_exclude);
    if (settings.failed)
        return sonde_error_no_memory();
    if (settings.size > AGENT_MAX_CONFIG)
        return sonde_error_create(SONDE_INVALID_ARGUMENT,
                                  "the include and exclude lists exceed %d bytes; use wildcards", AGENT_MAX_CONFIG);
    TRY(translator_init(&calls->translator, host, &kind, buf_bytes(&settings), config->thread_buffer_kb));
    if (config->min_duration_ns)
        calls->translator.delay = config->min_duration_ns + DELAY_OF_HELD_CALLS;
    return agent_library_preload(host, LIBRARY);
}

static void calls_stop(void *state)
{
    struct calls *calls = state;
    translator_deinit(&calls->translator);
    function_files_deinit(&calls->files);
    free(calls);
}

static int calls_prepare(const struct sonde_host *host, const void *config, size_t size, void **state)
{
    struct calls *calls = calloc(1, sizeof *calls);
    if (!calls)
        return plugin_status(host, sonde_error_no_memory());
    struct sonde_error *err = configure(calls, host, (struct bytes){ config, size });
    if (err)
        calls_stop(TAKE(calls));
    *state = calls;
    return plugin_status(host, err);
}

static int calls_probe(const struct sonde_host *host)
{
    AUTO_FREE char *path = NULL;
    return plugin_status(host, agent_library_find(LIBRARY, &path));
}

const struct sonde_plugin calls_plugin = {
    PLUGIN_BUILTIN("calls-plugin"), .summary = "Every call in programs built with -finstrument-functions",
    .probe = calls_probe,           .prepare = calls_prepare,
    .start = translator_start,      .run = translator_run,
    .flush = translator_flush,      .stop = calls_stop,
};
