#include "plugins/ftrace/choice.h"

#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>

#include "common/procfs.h"
#include "common/text.h"
#include "plugins/support/tracefs.h"

enum {
    NEAR_NAMES = 3,
    LONGEST_PATTERN = 200,
    LONGEST_FILTER = 4000,
};

// Kernels differ, so a category takes what there is of its patterns.
static const struct category {
    const char *name;
    const char *patterns[12];
} categories[] = {
    { "binder",
      { "binder/binder_transaction", "binder/binder_transaction_alloc_buf", "binder/binder_transaction_received",
        "binder/binder_*lock", "binder/binder_locked" } },
    { "disk", { "block/block_rq_issue", "block/block_rq_complete", "ext4/ext4_sync_file_*", "f2fs/f2fs_sync_file_*" } },
    { "freq", { "power/cpu_frequency", "power/cpu_frequency_limits", "power/clock_set_rate", "clk/clk_set_rate" } },
    { "i2c", { "i2c/*", "smbus/*" } },
    { "idle", { "power/cpu_idle" } },
    { "irq", { "irq/irq_handler_*", "irq/softirq_*", "ipi/*" } },
    { "irqoff", { "preemptirq/irq_*" } },
    { "membus", { "memory_bus/*" } },
    { "memory", { "kmem/rss_stat", "oom/mark_victim", "oom/oom_score_adj_update" } },
    { "memreclaim",
      { "vmscan/mm_vmscan_direct_reclaim_*", "vmscan/mm_vmscan_kswapd_wake", "vmscan/mm_vmscan_kswapd_sleep",
        "compaction/mm_compaction_begin", "compaction/mm_compaction_end" } },
    { "mmc", { "mmc/*" } },
    { "net", { "net/net_dev_xmit", "net/netif_receive_skb", "tcp/tcp_retransmit_skb", "sock/inet_sock_set_state" } },
    { "pagecache", { "filemap/mm_filemap_add_to_page_cache", "filemap/mm_filemap_delete_from_page_cache" } },
    { "preemptoff", { "preemptirq/preempt_*" } },
    { "regulators", { "regulator/*" } },
    { "sched",
      { "sched/sched_switch", "sched/sched_waking", "sched/sched_wakeup", "sched/sched_wakeup_new",
        "sched/sched_blocked_reason", "sched/sched_process_exec", "sched/sched_process_exit",
        "sched/sched_process_free", "task/task_newtask", "task/task_rename" } },
    { "sync", { "dma_fence/*" } },
    { "syscalls", { "raw_syscalls/*" } },
    { "thermal", { "thermal/*" } },
    { "ufs", { "ufs/*" } },
    { "workq", { "workqueue/workqueue_execute_*" } },
};

static struct sonde_error *list_tracepoints(struct choice *choice, int top_fd)
{
    TRY(sonde_error_wrap(file_read(top_fd, "available_events", 16 * MIB, &choice->names), "tracefs"));
    buf_append_string(&choice->names, "\n" MARKER_EVENT);
    char *rest = (char *)buf_string(&choice->names);
    if (choice->names.failed)
        return sonde_error_no_memory();
    for (char *line; (line = strsep(&rest, "\n"));) {
        char *colon = strchr(line, ':');
        if (colon)
            *colon = '/';
        bool names_thread = strcmp(line, "task/task_newtask") == 0 || strcmp(line, "task/task_rename") == 0;
        if (strchr(line, '/') &&
            !vec_push(&choice->tracepoints, (struct tracepoint){ .path = line, .names_thread = names_thread }))
            return sonde_error_no_memory();
    }
    return NULL;
}

static const char *name_of(const char *path)
{
    const char *slash = strchr(path, '/');
    return slash ? slash + 1 : path;
}

// A pattern without a group matches in every group. Several filters on one tracepoint let through what any does.
static bool want(struct choice *choice, const char *pattern, const char *filter)
{
    bool found = false, has_group = strchr(pattern, '/');
    VEC_EACH(tracepoint, &choice->tracepoints) {
        if (fnmatch(pattern, has_group ? tracepoint->path : name_of(tracepoint->path), 0) != 0)
            continue;
        found = tracepoint->wanted = true;
        if (filter)
            buf_printf(&tracepoint->filter, "%s(%s)", tracepoint->filter.size ? " || " : "", filter);
    }
    return found;
}

static void append_near_names(const struct choice *choice, const char *pattern, struct buf *out)
{
    struct near_name {
        const char *path;
        size_t distance;
    } near[NEAR_NAMES + 1];
    size_t count = 0;
    VEC_EACH(tracepoint, &choice->tracepoints) {
        struct nearest whole = { .wanted = pattern }, name = { .wanted = name_of(pattern) };
        nearest_offer(&whole, tracepoint->path);
        nearest_offer(&name, name_of(tracepoint->path));
        struct near_name offer = { tracepoint->path, whole.distance + name.distance };
        size_t place = count;
        for (; place && near[place - 1].distance > offer.distance; place--)
            near[place] = near[place - 1];
        near[place] = offer;
        count = MIN(count + 1, NEAR_NAMES);
    }
    for (size_t i = 0; i < count; i++)
        buf_printf(out, "%s%s", i ? ", " : " (nearest: ", near[i].path);
    buf_append_string(out, count ? ")" : "");
}

// "GROUP/NAME" or "GROUP:NAME", and perhaps " if FILTER". `lack` gets a sentence if nothing matches.
static struct sonde_error *want_entry(struct choice *choice, const char *entry, struct buf *lack)
{
    char pattern[LONGEST_PATTERN + 1] = "";
    size_t size = strcspn(entry, " ");
    const char *rest = entry + size + strspn(entry + size, " ");
    bool has_filter = strncmp(rest, "if ", 3) == 0;
    if (!size || size > LONGEST_PATTERN || (*rest && !has_filter) || strlen(rest) > LONGEST_FILTER)
        return sonde_error_create(SONDE_INVALID_ARGUMENT,
                                  "'%.100s' is no tracepoint; write GROUP/NAME, or GROUP/NAME if FILTER", entry);
    memcpy(pattern, entry, size);
    char *colon = strchr(pattern, ':');
    if (colon)
        *colon = '/';
    if (!want(choice, pattern, has_filter ? rest + 3 : NULL)) {
        buf_printf(lack, "this kernel has no tracepoint %s", pattern);
        append_near_names(choice, pattern, lack);
    }
    VEC_EACH(tracepoint, &choice->tracepoints)
        if (tracepoint->filter.size > LONGEST_FILTER + 2)
            return sonde_error_create(SONDE_INVALID_ARGUMENT, "the filters on %s pass %d bytes together; shorten them",
                                      tracepoint->path, LONGEST_FILTER);
    return NULL;
}

static void want_category(struct choice *choice, const struct sonde_host *host, const char *name, struct buf *lack)
{
    const struct category *category = categories;
    while (category < categories + COUNT_OF(categories) && strcmp(category->name, name) != 0)
        category++;
    if (category == categories + COUNT_OF(categories)) {
        host->note(host,
                   "the category '%.100s' has no kernel events; it stands for what programs write to trace_marker",
                   name);
        want(choice, MARKER_EVENT, NULL);
        return;
    }
    bool found = false;
    for (const char *const *pattern = category->patterns; *pattern; pattern++)
        found |= want(choice, *pattern, NULL);
    if (!found)
        buf_printf(lack, "this kernel has no tracepoint of the category '%s', such as %s", name, category->patterns[0]);
}

static bool wants_syscalls(const struct choice *choice)
{
    VEC_EACH(tracepoint, &choice->tracepoints)
        if (tracepoint->wanted && fnmatch("raw_syscalls/*", tracepoint->path, 0) == 0)
            return true;
    return false;
}

struct sonde_error *choice_init(struct choice *choice, const struct sonde_host *host, int top_fd,
                                const Pb__TracePluginConfig *config)
{
    size_t events = config->n_ftrace_events, count = events + config->n_hitrace_categories, lacking = 0;
    if (!count && !config->n_hitrace_apps)
        return sonde_error_create(SONDE_INVALID_ARGUMENT,
                                  "nothing to trace; set ftrace_events, hitrace_categories or hitrace_apps");
    TRY(list_tracepoints(choice, top_fd));
    SCOPED(buf) lacks = { 0 }; // A line each.
    for (size_t i = 0; i < count; i++) {
        size_t before = lacks.size;
        if (i < events) {
            TRY(want_entry(choice, config->ftrace_events[i], &lacks));
        } else {
            bool had_syscalls = wants_syscalls(choice);
            want_category(choice, host, config->hitrace_categories[i - events], &lacks);
            choice->has_syscalls_by_category |= !had_syscalls && wants_syscalls(choice);
        }
        if (lacks.size > before) {
            buf_append_byte(&lacks, '\n');
            lacking++;
        }
    }
    struct bytes rest = buf_bytes(&lacks), line;
    if (lacking == count && !config->n_hitrace_apps && proc_next_line(&rest, &line))
        return sonde_error_create(SONDE_NOT_FOUND, "%.*s%s", (int)line.size, line.data,
                                  count > 1 ? ", nor any other that was asked for" : "");
    while (proc_next_line(&rest, &line))
        host->note(host, "%.*s; recording without it", (int)line.size, line.data);
    want(choice, MARKER_EVENT, NULL);
    return lacks.failed ? sonde_error_no_memory() : NULL;
}

void choice_deinit(struct choice *choice)
{
    VEC_EACH(tracepoint, &choice->tracepoints)
        buf_deinit(&tracepoint->filter);
    vec_deinit(&choice->tracepoints);
    buf_deinit(&choice->names);
}

static struct sonde_error *set_filter(struct tracepoint *tracepoint, int instance_fd)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "events/%s/filter", tracepoint->path);
    const char *filter = buf_string(&tracepoint->filter);
    if (tracepoint->filter.failed)
        return sonde_error_no_memory();
    AUTO(sonde_error) err = tracefs_write(instance_fd, path, filter);
    if (!err)
        return NULL;
    // The kernel leaves its complaint in the file.
    SCOPED(buf) text = { 0 };
    struct bytes reason;
    if (!proc_read(instance_fd, path, &text) || !proc_value(buf_bytes(&text), "parse_error", &reason))
        reason = bytes_of_string(strerror(err->errno_value));
    return sonde_error_create(SONDE_INVALID_ARGUMENT,
                              "the kernel refuses the filter %.200s for %s: %.*s; the fields are in tracefs "
                              "events/%s/format",
                              filter, tracepoint->path, (int)reason.size, reason.data, tracepoint->path);
}

struct sonde_error *choice_set_filters(struct choice *choice, int instance_fd)
{
    VEC_EACH(tracepoint, &choice->tracepoints)
        if (tracepoint->filter.size || tracepoint->filter.failed)
            TRY(set_filter(tracepoint, instance_fd));
    return NULL;
}

struct sonde_error *choice_enable(const struct choice *choice, const struct sonde_host *host, int instance_fd)
{
    AUTO(sonde_error) refusal = NULL;
    bool any = false;
    VEC_EACH(tracepoint, &choice->tracepoints) {
        if (!(tracepoint->wanted || tracepoint->names_thread) || strcmp(tracepoint->path, MARKER_EVENT) == 0)
            continue;
        char path[PATH_MAX];
        snprintf(path, sizeof path, "events/%s/enable", tracepoint->path);
        AUTO(sonde_error) err = tracefs_write(instance_fd, path, "1");
        any |= !err && tracepoint->wanted;
        if (err)
            host->note(host, "%s; recording without it", err->message);
        if (err && tracepoint->wanted && !refusal)
            refusal = TAKE(err);
    }
    return any ? NULL : TAKE(refusal);
}
