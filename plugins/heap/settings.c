#include "plugins/heap/settings.h"

#include "common/clock.h"
#include "plugins/support/bridge.h"

enum {
    DEFAULT_DEPTH = 128,
    MIN_DEPTH = 5,
    MIN_INTERVAL_MS = 10,
};

static void note_ignored(const struct sonde_host *host, const Pb__NativeHookConfig *config)
{
    const char *const foreign = "it is about parts of OpenHarmony";
    const struct {
        bool is_set;
        const char *field, *reason;
    } fields[] = {
        { config->save_file, "save_file", "results go into the trace" },
        { *config->clock && strcmp(config->clock, "realtime") != 0, "clock", "readers take these events as REALTIME" },
        { config->malloc_free_matching_cnt, "malloc_free_matching_cnt", "pairs are matched by time alone" },
        { config->response_library_mode, "response_library_mode", "whole stacks are recorded" },
        { *config->target_so_name, "target_so_name", "every module is recorded" },
        { config->memtrace_enable, "memtrace_enable", foreign },
        { *config->filter_napi_name, "filter_napi_name", foreign },
        { config->dump_nmd, "dump_nmd", foreign },
        { config->n_restrace_tag, "restrace_tag", foreign },
        { config->async_stack_enable, "async_stack_enable", foreign },
    };
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        plugin_note_ignored(host, fields[i].is_set, fields[i].field, fields[i].reason);
}

static void draw_implications(const struct sonde_host *host, Pb__NativeHookConfig *config)
{
    if (config->max_stack_depth > HEAP_MAX_DEPTH)
        host->note(host, "max_stack_depth is lowered to %d", HEAP_MAX_DEPTH);
    config->max_stack_depth =
        config->max_stack_depth ? MIN(MAX(config->max_stack_depth, MIN_DEPTH), HEAP_MAX_DEPTH) : DEFAULT_DEPTH;
    config->offline_symbolization |= config->response_library_mode;
    config->response_library_mode = false;
    config->callframe_compress = config->string_compressed = true;
    if (config->malloc_free_matching_interval)
        config->statistics_interval = 0;
    if (!config->statistics_interval)
        config->statistics_interval_ms = 0;
    if (config->sample_interval == 1)
        config->sample_interval = 0;
    if (*config->clock)
        *config->clock = '\0';
}

struct sonde_error *heap_options_read(const struct sonde_host *host, Pb__NativeHookConfig *config,
                                      struct heap_options *ret)
{
    if (config->filter_size < 0 || config->smb_pages < 0 || config->max_stack_depth < 0)
        return sonde_error_create(SONDE_INVALID_ARGUMENT,
                                  "filter_size, smb_pages and max_stack_depth cannot be negative");
    if (config->malloc_disable && config->mmap_disable)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "malloc_disable and mmap_disable leave nothing; clear one");
    note_ignored(host, config);
    draw_implications(host, config);
    bool has_events = !config->statistics_interval;
    *ret = (struct heap_options){
        .agent = { .max_depth = (uint32_t)config->max_stack_depth,
                   .min_size = (uint32_t)config->filter_size,
                   .sample_interval = config->sample_interval,
                   .by_frame_pointers = config->fp_unwind,
                   .sees_malloc = !config->malloc_disable,
                   .sees_mmap = !config->mmap_disable,
                   .has_free_stacks = has_events && config->free_stack_report,
                   .has_munmap_stacks = has_events && config->munmap_stack_report },
        .ring_size = MIN((size_t)config->smb_pages, 256 * KIB) * 4 * KIB,
        .statistics_interval = config->statistics_interval_ms
                                   ? MAX(config->statistics_interval_ms, (uint32_t)MIN_INTERVAL_MS) * NS_PER_MS
                                   : config->statistics_interval * NS_PER_S,
        .matching_interval = config->malloc_free_matching_interval * NS_PER_S,
        .backs_off = config->statistics_backoff,
        .is_offline = config->offline_symbolization,
        .names_scripts = config->js_stack_report > 0,
        .max_script_depth = config->max_js_stack_depth ? config->max_js_stack_depth : UINT32_MAX,
    };
    return NULL;
}
