// Writes a ledger's events and statistics.
#include "plugins/heap/ledger.h"

uint64_t heap_event_time(struct heap_ledger *ledger, uint64_t stamp)
{
    uint64_t time = agent_hub_time(ledger->session->hub, stamp);
    return ledger->last_time = MAX(time, ledger->last_time + 1);
}

static uint32_t stack_id(struct heap_ledger *ledger, struct heap_site *site)
{
    return heap_define_stack(&ledger->names, &site->stack, &site->definition);
}

static uint32_t thread_name_id(struct heap_ledger *ledger, struct heap_writer *writer)
{
    uint32_t generation = ledger->session->output.generation;
    if (UNLIKELY(writer->name.generation != generation))
        writer->name =
            (struct definition){ heap_define_thread(&ledger->names, writer->stream->tid, writer->stream->name),
                                 generation };
    return writer->name.id;
}

static struct heap_entry begin_event(struct heap_ledger *ledger, uint64_t time, Pb__NativeHookData__EventCase kind,
                                     int32_t tid, uint64_t address)
{
    struct heap_output *output = &ledger->session->output;
    struct heap_entry entry = heap_begin_event(output, time, kind);
    pb_put_int(&output->events, 1, ledger->process->pid);
    pb_put_int(&output->events, 2, tid);
    pb_put_uint(&output->events, 3, address);
    return entry;
}

void heap_emit_alloc(struct heap_ledger *ledger, struct heap_writer *writer, uint64_t time, const struct block *block)
{
    struct heap_output *output = &ledger->session->output;
    struct heap_site *site = &ledger->sites.items[block->site];
    struct heap_entry entry = begin_event(ledger, time, PB__NATIVE_HOOK_DATA__EVENT_ALLOC_EVENT,
                                          writer ? writer->stream->tid : site->tid, block->address);
    pb_put_uint(&output->events, 4, block->size);
    pb_put_uint(&output->events, 6,
                writer ? thread_name_id(ledger, writer)
                       : heap_define_thread(&ledger->names, site->tid, site->thread_name));
    pb_put_uint(&output->events, 7, stack_id(ledger, site));
    if (block->size < ledger->session->options.agent.sample_interval)
        pb_put_double(&output->events, 1000, heap_weight(ledger, block->size));
    heap_end_event(output, entry);
}

void heap_emit_change(struct heap_ledger *ledger, struct heap_writer *writer, Pb__NativeHookData__EventCase kind,
                      uint64_t stamp, struct heap_pages range)
{
    // The numbers of the size and of the thread's name, which the stack follows.
    static const struct {
        uint32_t size, thread_name;
    } fields[] = {
        [PB__NATIVE_HOOK_DATA__EVENT_FREE_EVENT] = { 0, 5 },
        [PB__NATIVE_HOOK_DATA__EVENT_MMAP_EVENT] = { 5, 7 },
        [PB__NATIVE_HOOK_DATA__EVENT_MUNMAP_EVENT] = { 4, 6 },
    };
    struct heap_output *output = &ledger->session->output;
    struct heap_entry entry =
        begin_event(ledger, heap_event_time(ledger, stamp), kind, writer->stream->tid, range.start);
    if (fields[kind].size)
        pb_put_uint(&output->events, fields[kind].size, range.end - range.start);
    pb_put_uint(&output->events, fields[kind].thread_name, thread_name_id(ledger, writer));
    if (range.site)
        pb_put_uint(&output->events, fields[kind].thread_name + 1, stack_id(ledger, &ledger->sites.items[range.site]));
    heap_end_event(output, entry);
}

static void report_process(struct heap_ledger *ledger, uint64_t time)
{
    struct heap_output *output = &ledger->session->output;
    const struct agent_process *process = ledger->process;
    uint64_t peak = ledger->peaks[HEAP_TYPE_MALLOC].size;
    bool is_inexact = process->has_loss || ledger->is_full;
    if (ledger->is_reported && ledger->reported_peak == peak && ledger->is_reported_inexact == is_inexact)
        return;
    ledger->is_reported = true;
    ledger->reported_peak = peak;
    ledger->is_reported_inexact = is_inexact;
    struct heap_entry entry = heap_begin_event(output, time, PB__NATIVE_HOOK_DATA__EVENT_PROCESS);
    pb_put_int(&output->events, 1, process->pid);
    pb_put_string(&output->events, 2, ledger->name);
    pb_put_uint(&output->events, 3, process->start_time);
    pb_put_uint(&output->events, 4, process->is_late);
    pb_put_uint(&output->events, 5, process->is_forked);
    pb_put_uint(&output->events, 6, is_inexact);
    pb_put_uint(&output->events, 7, peak);
    pb_put_uint(&output->events, 8, peak ? ledger->peak_time + output->realtime_offset : 0);
    heap_end_event(output, entry);
}

static uint64_t rounded(double count)
{
    return (uint64_t)(count + 0.5);
}

static void put_estimates(struct buf *out, const struct heap_site *site)
{
    const struct heap_estimates *estimates = &site->estimates;
    bool is_sampled = site->type == HEAP_TYPE_MALLOC;
    pb_put_uint(out, 1004, is_sampled ? rounded(estimates->allocations) : site->totals.allocations);
    pb_put_uint(out, 1005, is_sampled ? rounded(estimates->releases) : site->totals.releases);
    pb_put_uint(out, 1006, is_sampled ? estimates->allocated : site->totals.allocated);
    pb_put_uint(out, 1007, is_sampled ? estimates->released : site->totals.released);
}

static void report_site(struct heap_ledger *ledger, struct heap_site *site, uint64_t time)
{
    const struct heap_totals *totals = &site->totals;
    uint64_t changes = totals->allocations + totals->releases + totals->released;
    uint64_t at_peak = site->peak_number == ledger->peaks[site->type].number ? site->at_peak : site->live;
    if (changes == site->reported_changes && at_peak == site->reported_peak)
        return;
    site->reported_changes = changes;
    site->reported_peak = at_peak;
    bool is_sampling = ledger->session->options.agent.sample_interval;
    struct heap_output *output = &ledger->session->output;
    struct buf *out = &output->events;
    struct heap_entry entry = heap_begin_event(output, time, PB__NATIVE_HOOK_DATA__EVENT_STATISTICS_EVENT);
    pb_put_int(out, 1, ledger->process->pid);
    pb_put_uint(out, 2, stack_id(ledger, site));
    pb_put_uint(out, 3, site->type);
    pb_put_uint(out, 4, totals->allocations);
    pb_put_uint(out, 5, totals->releases);
    pb_put_uint(out, 6, totals->allocated);
    pb_put_uint(out, 7, totals->released);
    pb_put_uint(out, 1000, at_peak);
    pb_put_uint(out, 1001, is_sampling ? rounded(site->estimates.temporary) : site->temporary);
    pb_put_int(out, 1002, site->tid);
    pb_put_uint(out, 1003, site->tid ? heap_define_thread(&ledger->names, site->tid, site->thread_name) : 0);
    if (is_sampling)
        put_estimates(out, site);
    heap_end_event(output, entry);
}

static int compare_age(const void *a, const void *b)
{
    uint64_t first = ((const struct block *)a)->held_since, second = ((const struct block *)b)->held_since;
    return (first > second) - (first < second);
}

static void report_survivors(struct heap_ledger *ledger, uint64_t held_before)
{
    VEC(struct block) survivors = { 0 };
    for (struct block *block = ledger->blocks.entries; block <= ledger->blocks.entries + ledger->blocks.mask; block++) {
        if (!block->address || !block->held_since || block->held_since >= held_before)
            continue;
        if (!vec_push(&survivors, *block))
            heap_emit_alloc(ledger, NULL, block->held_since, block);
        block->held_since = 0;
    }
    vec_sort(&survivors, compare_age);
    VEC_EACH(block, &survivors)
        heap_emit_alloc(ledger, NULL, block->held_since, block);
    vec_deinit(&survivors);
}

void heap_report_anew(struct heap_ledger *ledger)
{
    ledger->is_reported = false;
    VEC_EACH(site, &ledger->sites)
        site->reported_changes = site->reported_peak = 0;
}

void heap_report_changes(struct heap_ledger *ledger, uint64_t time, uint64_t held_before)
{
    const struct heap_options *options = &ledger->session->options;
    report_process(ledger, time);
    if (options->matching_interval)
        report_survivors(ledger, held_before);
    if (options->statistics_interval)
        VEC_EACH(site, &ledger->sites)
            report_site(ledger, site, time);
}
