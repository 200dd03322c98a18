#include "plugins/ftrace/kernel_ring.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>

#include "common/clock.h"
#include "common/procfs.h"
#include "plugins/ftrace/plan.h"
#include "plugins/support/time_namespace.h"

enum {
    CLOCK_TRIES = 5
};

static int open_stats(const struct lane *lane)
{
    char path[48];
    snprintf(path, sizeof path, "per_cpu/cpu%u/stats", lane->cpu);
    return openat(lane->ring->dir_fd, path, O_RDONLY | O_CLOEXEC);
}

// What follows a label at the start of a line. The labels have spaces in them.
static const char *stat_text(struct buf *stats, const char *label)
{
    for (const char *line = buf_string(stats); line && *line; line = strchr(line + 1, '\n')) {
        const char *start = line + (*line == '\n');
        if (strncmp(start, label, strlen(label)) == 0)
            return start + strlen(label);
    }
    return "";
}

static uint64_t stat_number(struct buf *stats, const char *label)
{
    return strtoull(stat_text(stats, label), NULL, 10);
}

// Seconds with six decimals, as nanoseconds. 0 for a clock that counts something else.
static uint64_t stat_time(struct buf *stats, const char *label)
{
    char *rest;
    uint64_t seconds = strtoull(stat_text(stats, label), &rest, 10);
    return *rest == '.' ? seconds * NS_PER_S + strtoull(rest + 1, NULL, 10) * NS_PER_US : 0;
}

bool lane_read_stats(const struct lane *lane, Pb__PerCpuStatsMsg *ret)
{
    SCOPED(buf) stats = { 0 };
    AUTO_FD fd = open_stats(lane);
    bool readable = fd >= 0 && proc_read_fd(fd, &stats);
    pb__per_cpu_stats_msg__init(ret);
    ret->cpu = lane->cpu;
    ret->entries = stat_number(&stats, "entries:");
    ret->overrun = stat_number(&stats, "overrun:");
    ret->commit_overrun = stat_number(&stats, "commit overrun:");
    ret->bytes = stat_number(&stats, "bytes:");
    ret->oldest_event_ts = (double)stat_time(&stats, "oldest event ts:") / (double)NS_PER_S;
    ret->now_ts = (double)stat_time(&stats, "now ts:") / (double)NS_PER_S;
    ret->dropped_events = stat_number(&stats, "dropped events:");
    ret->read_events = stat_number(&stats, "read events:");
    return readable;
}

static uint64_t overruns_of(const Pb__PerCpuStatsMsg *stats)
{
    return stats->overrun + stats->commit_overrun + stats->dropped_events;
}

bool lane_count_overruns(struct lane *lane)
{
    Pb__PerCpuStatsMsg stats;
    if (!lane_read_stats(lane, &stats))
        return false;
    uint64_t overruns = overruns_of(&stats);
    lane->lost += overruns - MIN(lane->known_overruns, overruns);
    lane->known_overruns = overruns;
    return true;
}

// The kernel knows how many events it has given us, and so how many were on the part that we could not read.
static void count_damage(struct lane *lane)
{
    Pb__PerCpuStatsMsg stats;
    uint64_t unread =
        lane_read_stats(lane, &stats) && stats.read_events > lane->read ? stats.read_events - lane->read : 1;
    lane->lost += unread;
    lane->read += unread;
    lane->damaged_pages++;
    lane->page.damaged = false;
}

ssize_t lane_read_pipe(struct lane *lane, uint8_t *into)
{
    ssize_t size = read(lane->fd, into, lane->ring->layout.size);
    lane->absent = size < 0 && errno != EAGAIN && errno != EINTR;
    return size;
}

bool lane_fill(struct lane *lane)
{
    const struct kernel_ring *ring = lane->ring;
    if (lane->has_event)
        return true;
    while (!page_next(&lane->page)) {
        if (lane->page.damaged)
            count_damage(lane);
        ssize_t size = lane->inbox_fd < 0 ? lane_read_pipe(lane, lane->memory)
                                          : read(lane->inbox_fd, lane->memory, ring->layout.size);
        if (size <= 0)
            return false;
        page_open(&lane->page, &ring->layout, (struct bytes){ lane->memory, (size_t)size });
        // A full page has no room for its own count, so the counters come first.
        if (lane->page.follows_gap && !lane_count_overruns(lane))
            lane->lost += MAX(lane->page.missed, 1);
    }
    lane->read++;
    lane->time = MAX(lane->time, lane->page.time + (uint64_t)ring->offset);
    return lane->has_event = true;
}

// Reads the buffer's clock between two readings of ours, and believes the narrowest try.
bool kernel_ring_follow_clock(struct kernel_ring *ring)
{
    if (!ring->drifts)
        return true;
    SCOPED(buf) stats = { 0 };
    AUTO_FD fd = open_stats(&ring->lanes.items[0]);
    uint64_t narrowest = UINT64_MAX;
    int64_t offset = 0;
    for (int i = 0; i < CLOCK_TRIES; i++) {
        uint64_t before = clock_boottime();
        bool readable = proc_read_fd(fd, &stats);
        uint64_t width = clock_boottime() - before, now = readable ? stat_time(&stats, "now ts:") : 0;
        if (now && width < narrowest) {
            narrowest = width;
            offset = (int64_t)(before + width / 2 - now - NS_PER_US / 2);
        }
    }
    // A change within the error of the measurement would only add noise to durations.
    if (narrowest != UINT64_MAX && (uint64_t)llabs(offset - ring->offset) > narrowest + NS_PER_US)
        ring->offset = offset;
    return narrowest != UINT64_MAX;
}

static struct sonde_error *add_lane(struct kernel_ring *ring, uint32_t cpu)
{
    char path[48];
    snprintf(path, sizeof path, "per_cpu/cpu%u/trace_pipe_raw", cpu);
    struct lane *lane = vec_add(&ring->lanes);
    if (!lane)
        return sonde_error_no_memory();
    *lane = (struct lane){ .ring = ring, .cpu = cpu, .inbox_fd = -1, .memory = malloc(ring->layout.size) };
    if ((lane->fd = openat(ring->dir_fd, path, O_RDONLY | O_NONBLOCK | O_CLOEXEC)) < 0)
        return sonde_error_errno("open tracefs %s", path);
    Pb__PerCpuStatsMsg stats;
    lane_read_stats(lane, &stats);
    lane->known_overruns = overruns_of(&stats);
    lane->read = stats.read_events;
    return lane->memory ? NULL : sonde_error_no_memory();
}

// There is a folder for every CPU that could ever come online.
static struct sonde_error *add_lanes(struct kernel_ring *ring)
{
    AUTO_FREE struct dirent **entries = NULL;
    int count = scandirat(ring->dir_fd, "per_cpu", &entries, NULL, versionsort);
    struct sonde_error *err = NULL;
    for (int i = 0; i < count; i++) {
        AUTO_FREE struct dirent *entry = entries[i];
        if (!err && strncmp(entry->d_name, "cpu", 3) == 0)
            err = add_lane(ring, (uint32_t)strtoul(entry->d_name + 3, NULL, 10));
    }
    return err;
}

struct sonde_error *kernel_ring_init(struct kernel_ring *ring, int dir_fd, const char *root)
{
    ring->dir_fd = dir_fd;
    TRY(plan_page_layout(dir_fd, &ring->layout));
    TRY(add_lanes(ring));
    if (!ring->lanes.count)
        return sonde_error_create(SONDE_FAILED_PRECONDITION, "tracefs has no per_cpu/cpuN/trace_pipe_raw");
    SCOPED(buf) clocks = { 0 };
    ring->drifts = !proc_read(dir_fd, "trace_clock", &clocks) || !strstr(buf_string(&clocks), "[boot]");
    ring->offset = time_namespace_offset(root, "boottime");
    if (!kernel_ring_follow_clock(ring))
        return sonde_error_create(SONDE_FAILED_PRECONDITION, "the buffer's trace_clock does not count nanoseconds");
    return NULL;
}

void kernel_ring_deinit(struct kernel_ring *ring)
{
    VEC_EACH(lane, &ring->lanes) {
        close_fd(&lane->fd);
        close_fd(&lane->inbox_fd);
        free(lane->memory);
    }
    vec_deinit(&ring->lanes);
    ring->drifts = false;
}
