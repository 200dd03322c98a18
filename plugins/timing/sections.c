// sections-plugin: what programs mark with sonde/trace.h.
#include <fnmatch.h>
#include <limits.h>

#include "plugins/builtin.h"
#include "plugins/support/bridge.h"
#include "plugins/timing/rings.h"
#include "plugins/timing/translator.h"

enum {
    MAX_DEPTH = 8192, // With categories, deeper sections are left out.
};

struct sections {
    struct translator translator;
    Pb__SectionsConfig *config;
};

struct section_thread {
    struct translated_thread base;
    uint64_t depth;
    uint8_t is_chosen[MAX_DEPTH / CHAR_BIT]; // A bit for each open section.
    bool skips_arguments;
};

static bool is_chosen(const Pb__SectionsConfig *config, struct bytes category)
{
    if (LIKELY(!config->n_categories))
        return true;
    char text[SONDE_TRACE_MAX_TEXT + 1];
    *(char *)mempcpy(text, category.data, category.size) = '\0';
    for (size_t i = 0; i < config->n_categories; i++)
        if (fnmatch(config->categories[i], text, 0) == 0)
            return true;
    return false;
}

static bool push(const Pb__SectionsConfig *config, struct section_thread *thread, bool chosen)
{
    uint64_t depth = thread->depth++;
    if (depth >= MAX_DEPTH)
        return !config->n_categories;
    uint8_t *bits = &thread->is_chosen[depth / CHAR_BIT], bit = (uint8_t)(1 << depth % CHAR_BIT);
    *bits = chosen ? *bits | bit : *bits & ~bit;
    return chosen;
}

// A section that began before the session has no begin here, so its end is left out too.
static bool pop(const Pb__SectionsConfig *config, struct section_thread *thread)
{
    if (!thread->depth)
        return false;
    uint64_t depth = --thread->depth;
    return depth >= MAX_DEPTH ? !config->n_categories : thread->is_chosen[depth / CHAR_BIT] >> depth % CHAR_BIT & 1;
}

static bool is_kept(const Pb__SectionsConfig *config, struct section_thread *thread, unsigned type, struct bytes detail)
{
    switch (type) {
    case SONDE_TRACE_END:
        return pop(config, thread);
    case SONDE_TRACE_ARGUMENT:
    case SONDE_TRACE_REAL_ARGUMENT:
    case SONDE_TRACE_TEXT_ARGUMENT:
        return !thread->skips_arguments;
    case SONDE_TRACE_COUNTER:
    case SONDE_TRACE_REAL_COUNTER:
        return true;
    default:
        thread->skips_arguments = type != SONDE_TRACE_FRAME && !is_chosen(config, detail);
        if (type == SONDE_TRACE_BEGIN)
            thread->skips_arguments = !push(config, thread, !thread->skips_arguments);
        return !thread->skips_arguments;
    }
}

static void put_event(struct sections *sections, struct section_thread *thread, const struct section_record *record)
{
    struct timing_writer *writer = &sections->translator.writer;
    if (UNLIKELY(record->follows_loss)) {
        timing_writer_gap(writer, &thread->base.timing);
        thread->depth = 0;
    }
    const uint8_t *texts = (const uint8_t *)record + section_record_size(record->type, 0);
    struct bytes name = { texts, record->name_size }, detail = { texts + name.size, record->detail_size };
    if (!is_kept(sections->config, thread, record->type, detail))
        return;
    uint64_t time = agent_hub_time(sections->translator.hub, record->stamp);
    if (record->type == SONDE_TRACE_END) {
        timing_put_end(writer, time);
        return;
    }
    if (record->type == SONDE_TRACE_BEGIN)
        timing_put_head(writer, time, PB__TIMING_BATCH__KIND__BEGIN);
    else
        timing_put_other(writer, time, (Pb__TimingBatch__Type)record->type);
    timing_put_text(writer, name);
    unsigned operands = section_operands(record->type);
    if (operands & SECTION_HAS_DETAIL)
        timing_put_text(writer, detail);
    if (operands & SECTION_HAS_VALUE)
        timing_put_number(writer, section_operand(record->type, record->value));
}

static ssize_t translate(struct translator *translator, struct translated_thread *thread, struct bytes records)
{
    size_t at = 0;
    while (at + SECTION_END_SIZE <= records.size && !timing_writer_is_full(&translator->writer)) {
        const struct section_record *record = (const void *)(records.data + at);
        if (!section_operands(record->type) ||
            MAX(record->name_size, record->detail_size) > (record->type == SONDE_TRACE_END ? 0 : SONDE_TRACE_MAX_TEXT))
            return -1;
        size_t size = section_record_size(record->type, (size_t)record->name_size + record->detail_size);
        if (size > records.size - at)
            break;
        at += size;
        put_event((struct sections *)translator, (struct section_thread *)thread, record);
    }
    return (ssize_t)at;
}

static const struct translator_kind kind = {
    .source = AGENT_SECTIONS,
    .what = "section timing",
    .requirement = "linked with libsonde-trace",
    .filter_hint = "record without categories to see those that the program has",
    .thread_size = sizeof(struct section_thread),
    .judges = TRIGGER_ON(RULE_DURATION) | TRIGGER_ON(RULE_COUNTER) | TRIGGER_ON(RULE_FRAME),
    .translate = translate,
};

static void sections_stop(void *state)
{
    struct sections *sections = state;
    translator_deinit(&sections->translator);
    message_destroy(sections->config);
    free(sections);
}

static struct sonde_error *configure(struct sections *sections, const struct sonde_host *host, struct bytes config)
{
    TRY(plugin_unpack_config(&pb__sections_config__descriptor, config.data, config.size, &sections->config));
    static const uint8_t nothing[1];
    return translator_init(&sections->translator, host, &kind, (struct bytes){ nothing, sizeof nothing },
                           sections->config->thread_buffer_kb);
}

static int sections_prepare(const struct sonde_host *host, const void *config, size_t size, void **state)
{
    struct sections *sections = calloc(1, sizeof *sections);
    if (!sections)
        return plugin_status(host, sonde_error_no_memory());
    struct sonde_error *err = configure(sections, host, (struct bytes){ config, size });
    if (err)
        sections_stop(TAKE(sections));
    *state = sections;
    return plugin_status(host, err);
}

const struct sonde_plugin sections_plugin = {
    PLUGIN_BUILTIN("sections-plugin"),
    .summary = "Sections, spans, counters and frames that programs mark with sonde/trace.h",
    .prepare = sections_prepare,
    .start = translator_start,
    .run = translator_run,
    .flush = translator_flush,
    .stop = sections_stop,
};
