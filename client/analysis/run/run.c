#include "client/analysis/run/run.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <sys/stat.h>

#include "proto/htrace.h"

bool run_is_folder(const char *path)
{
    AUTO_FD folder = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    struct stat status;
    return folder >= 0 && fstatat(folder, RUN_MANIFEST, &status, 0) == 0 && S_ISREG(status.st_mode);
}

const char *run_keep(struct sonde_run *run, const char *format, ...)
{
    char *text = NULL;
    va_list args;
    va_start(args, format);
    bool kept = vec_reserve(&run->owned, 1) && vasprintf(&text, format, args) >= 0;
    va_end(args);
    run->failed |= !kept;
    return kept ? (run->owned.items[run->owned.count++] = text) : "";
}

void run_deinit(struct sonde_run *run)
{
    VEC_EACH(pointer, &run->owned)
        free(*pointer);
    vec_deinit(&run->owned);
    vec_deinit(&run->members);
    vec_deinit(&run->options.symbol_paths);
}

static int64_t within_limits(int64_t time)
{
    return MAX(MIN(time, TIME_LIMIT), -TIME_LIMIT);
}

int64_t run_host_time(const struct run_clock *clock, int64_t device_time)
{
    int64_t since = within_limits(within_limits(device_time) - clock->device_ns);
    return within_limits(clock->host_ns + within_limits(since + (int64_t)((double)since * clock->drift)));
}

void run_share_start(const struct run_member *member, struct trace *trace)
{
    int64_t late = trace->start == NO_VALUE ? 0 : run_host_time(&member->clock, trace->start) - member->origin;
    if (late <= 0)
        return;
    trace->start = within_limits(trace->start - within_limits(late));
    table_set(&trace->range, 0, 0, trace->start);
}

const char *run_failure(struct sonde_run *run, const struct run_member *member)
{
    const struct sonde_run_trace *facts = &member->facts;
    if (strcmp(facts->outcome, "ok") == 0)
        return NULL;
    if (strcmp(facts->outcome, "recording") == 0)
        return "recording: it has not ended, or the host was killed";
    return facts->error ? run_keep(run, "%s: %s", facts->outcome, facts->error) : facts->outcome;
}

// It takes `err` over. What went wrong on the device says more than the file that it left.
static void mark_unreadable(struct sonde_run *run, struct run_member *member, struct sonde_error *err)
{
    member->facts.path = NULL;
    member->facts.size = 0;
    if (strcmp(member->facts.outcome, "ok") == 0) {
        member->facts.outcome = "unreadable";
        member->facts.error = run_keep(run, "%s", err->message);
    }
    sonde_error_destroy(err);
}

// A link could lead out of the folder.
static struct sonde_error *inspect_file(struct run_member *member)
{
    const char *path = member->facts.path;
    struct stat status;
    if (!path)
        return sonde_error_create(SONDE_NOT_FOUND, "the manifest names no file");
    if (lstat(path, &status) != 0)
        return sonde_error_errno("open %s", path);
    if (!S_ISREG(status.st_mode))
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "%s is not a regular file", path);
    member->facts.size = (uint64_t)status.st_size;
    AUTO_FD fd = open(path, O_RDONLY | O_CLOEXEC);
    uint8_t bytes[HTRACE_HEADER_SIZE];
    struct htrace_header header;
    if (fd >= 0 && read(fd, bytes, sizeof bytes) == sizeof bytes && htrace_header_decode(bytes, &header))
        member->header = header.clocks;
    return NULL;
}

static int compare_repeats(const void *a, const void *b)
{
    uint32_t first = ((const struct run_member *)a)->facts.repeat,
             second = ((const struct run_member *)b)->facts.repeat;
    return (first > second) - (first < second);
}

static int compare_members(const void *a, const void *b)
{
    return strverscmp(((const struct run_member *)a)->facts.device, ((const struct run_member *)b)->facts.device)
               ?: compare_repeats(a, b);
}

// The devices' wall clocks count only where no clock was estimated at all.
static int64_t find_origin(const struct sonde_run *run, const struct run_member *first, const struct run_member *end)
{
    int64_t estimated = INT64_MAX, told = 0;
    for (const struct run_member *member = first; member < end; member++) {
        if (member->header.boottime && member->clock.uncertainty != NO_VALUE)
            estimated = MIN(estimated, run_host_time(&member->clock, (int64_t)member->header.boottime));
        told = MAX(told, (int64_t)MIN(member->header.realtime, TIME_LIMIT));
    }
    int64_t started = MIN(MAX(run->info.started, 0), TIME_LIMIT / (int64_t)NS_PER_S) * (int64_t)NS_PER_S;
    return estimated != INT64_MAX ? estimated : told ? told : started;
}

static void find_origins(struct sonde_run *run)
{
    vec_sort(&run->members, compare_repeats);
    struct run_member *last = run->members.items + run->members.count;
    for (struct run_member *first = run->members.items, *end = first; first < last;) {
        while (end < last && compare_repeats(first, end) == 0)
            end++;
        for (int64_t origin = find_origin(run, first, end); first < end; first++)
            first->origin = origin;
    }
}

static bool matches(const struct run_member *member, const char *pattern)
{
    bool found = strcmp(pattern, member->facts.device) == 0 || fnmatch(pattern, member->facts.device, 0) == 0;
    for (const char *const *tag = member->facts.tags; *tag && !found; tag++)
        found = fnmatch(pattern, *tag, 0) == 0;
    return found;
}

static struct sonde_error *choose(struct sonde_run *run, const char *only)
{
    AUTO_FREE bool *chosen = calloc(run->members.count + 1, sizeof *chosen);
    AUTO_FREE char *patterns = strdup(only);
    if (!chosen || !patterns)
        return sonde_error_no_memory();
    for (char *rest = patterns, *pattern; (pattern = strsep(&rest, ","));) {
        bool found = false;
        for (size_t i = 0; i < run->members.count; i++)
            if (matches(&run->members.items[i], pattern))
                found = chosen[i] = true;
        if (!found)
            return sonde_error_create(SONDE_NOT_FOUND, "%s has no device or tag '%s'; 'sonde info' lists them",
                                      run->path, pattern);
    }
    size_t count = 0;
    for (size_t i = 0; i < run->members.count; i++)
        if (chosen[i])
            run->members.items[count++] = run->members.items[i];
    run->members.count = count;
    return NULL;
}

struct sonde_error *run_init(struct sonde_run *run, const char *path, const char *only)
{
    if (!run_is_folder(path))
        return sonde_error_create(SONDE_NOT_FOUND, "%s is not a run: 'sonde farm record' writes a folder with a %s",
                                  path, RUN_MANIFEST);
    size_t length = strlen(path);
    run->path = run_keep(run, "%.*s", (int)(length - (length > 1 && path[length - 1] == '/')), path);
    TRY(run_read_manifest(run));
    VEC_EACH(member, &run->members) {
        struct sonde_error *err = inspect_file(member);
        if (err)
            mark_unreadable(run, member, err);
        run->has_repeats |= member->facts.repeat > 1;
    }
    find_origins(run);
    vec_sort(&run->members, compare_members);
    TRY(only ? choose(run, only) : NULL);
    VEC_EACH(member, &run->members) {
        struct sonde_run_trace *facts = &member->facts;
        facts->name = run->has_repeats ? run_keep(run, "%s#%u", facts->device, facts->repeat) : facts->device;
        if (run->info.trace_count && compare_members(member - 1, member) == 0)
            return sonde_error_create(SONDE_INVALID_ARGUMENT, "%s/%s lists %s twice", run->path, RUN_MANIFEST,
                                      facts->name);
        run->info.device_count += !run->info.trace_count++ || strcmp(member[-1].facts.device, facts->device) != 0;
        run->total += facts->size;
    }
    return run->failed ? sonde_error_no_memory() : NULL;
}

static void pass_progress(void *context, uint64_t done, uint64_t total)
{
    struct sonde_run *run = context;
    if (run->progress)
        run->progress(run->context, run->done + done, run->total);
}

struct sonde_error *run_load(struct sonde_run *run, struct run_member *member, struct trace **ret)
{
    *ret = NULL;
    if (!member->facts.path)
        return NULL;
    struct sonde_error *err = trace_load(&member->facts.path, 1, &run->options, pass_progress, run, ret);
    run->done += member->facts.size;
    pass_progress(run, 0, 0);
    if (err && err->code == SONDE_RESOURCE_EXHAUSTED)
        return err;
    if (err) {
        mark_unreadable(run, member, err);
    } else if (member->clock.uncertainty == NO_VALUE) {
        member->clock.device_ns = within_limits((int64_t)(*ret)->clocks.boottime ?: (*ret)->start);
        member->clock.host_ns = member->origin;
    }
    return NULL;
}
