#include "plugins/perf/event.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <time.h>

#include "common/procfs.h"
#include "common/text.h"
#include "plugins/support/cpu_list.h"
#include "plugins/support/tracefs.h"

static const struct {
    const char *name;
    uint32_t type, config;
} named_events[] = {
    { "cycles", PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES },
    { "cpu-cycles", PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES },
    { "instructions", PERF_TYPE_HARDWARE, PERF_COUNT_HW_INSTRUCTIONS },
    { "cache-references", PERF_TYPE_HARDWARE, PERF_COUNT_HW_CACHE_REFERENCES },
    { "cache-misses", PERF_TYPE_HARDWARE, PERF_COUNT_HW_CACHE_MISSES },
    { "branches", PERF_TYPE_HARDWARE, PERF_COUNT_HW_BRANCH_INSTRUCTIONS },
    { "branch-instructions", PERF_TYPE_HARDWARE, PERF_COUNT_HW_BRANCH_INSTRUCTIONS },
    { "branch-misses", PERF_TYPE_HARDWARE, PERF_COUNT_HW_BRANCH_MISSES },
    { "bus-cycles", PERF_TYPE_HARDWARE, PERF_COUNT_HW_BUS_CYCLES },
    { "stalled-cycles-frontend", PERF_TYPE_HARDWARE, PERF_COUNT_HW_STALLED_CYCLES_FRONTEND },
    { "stalled-cycles-backend", PERF_TYPE_HARDWARE, PERF_COUNT_HW_STALLED_CYCLES_BACKEND },
    { "ref-cycles", PERF_TYPE_HARDWARE, PERF_COUNT_HW_REF_CPU_CYCLES },
    { "ref-cpu-cycles", PERF_TYPE_HARDWARE, PERF_COUNT_HW_REF_CPU_CYCLES },
    { "cpu-clock", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CPU_CLOCK },
    { "task-clock", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_TASK_CLOCK },
    { "page-faults", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS },
    { "faults", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS },
    { "minor-faults", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS_MIN },
    { "page-faults-min", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS_MIN },
    { "major-faults", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS_MAJ },
    { "page-faults-maj", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS_MAJ },
    { "context-switches", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CONTEXT_SWITCHES },
    { "cs", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CONTEXT_SWITCHES },
    { "cpu-migrations", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CPU_MIGRATIONS },
    { "migrations", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CPU_MIGRATIONS },
    { "alignment-faults", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_ALIGNMENT_FAULTS },
    { "emulation-faults", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_EMULATION_FAULTS },
};

// Both in the order of the kernel's numbers; an access's is its operation times two, plus its result.
static const char *const caches[] = { "L1-dcache", "L1-icache", "LLC", "dTLB", "iTLB", "branch", "node" };
static const char *const accesses[] = { "loads",        "load-misses", "stores",
                                        "store-misses", "prefetches",  "prefetch-misses" };

static bool parse_named(const char *name, struct perf_event_attr *attr)
{
    if (strncmp(name, "hw-", 3) == 0 || strncmp(name, "sw-", 3) == 0) // hiperf's spelling.
        name += 3;
    for (size_t i = 0; i < COUNT_OF(named_events); i++) {
        if (strcmp(name, named_events[i].name) == 0) {
            attr->type = named_events[i].type;
            attr->config = named_events[i].config;
            return true;
        }
    }
    return false;
}

static bool parse_cache(const char *name, struct perf_event_attr *attr)
{
    for (size_t cache = 0; cache < COUNT_OF(caches); cache++) {
        size_t length = strlen(caches[cache]);
        if (strncasecmp(name, caches[cache], length) != 0 || name[length] != '-')
            continue;
        for (size_t access = 0; access < COUNT_OF(accesses); access++) {
            if (strcmp(name + length + 1, accesses[access]) == 0) {
                attr->type = PERF_TYPE_HW_CACHE;
                attr->config = cache | access / 2 << 8 | access % 2 << 16;
                return true;
            }
        }
    }
    return false;
}

static bool parse_raw(const char *name, struct perf_event_attr *attr)
{
    if (name[0] != 'r' || strlen(name) > 17 || !isxdigit((unsigned char)name[1]))
        return false;
    struct bytes digits = bytes_of_string(name + 1);
    uint64_t config;
    if (!proc_next_hex(&digits, &config) || digits.size)
        return false;
    attr->type = PERF_TYPE_RAW;
    attr->config = config;
    return true;
}

static struct sonde_error *parse_tracepoint(const char *root, char *name, struct perf_event_attr *attr)
{
    const char *colon = strchr(name, ':');
    if (strchr(name, '/') || strchr(name, '.') || colon == name || !colon[1])
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "a tracepoint is named GROUP:NAME, not '%s'", name);
    AUTO_FD tracefs = -1;
    TRY(tracefs_open(root, &tracefs));
    char path[PATH_MAX];
    int64_t id;
    snprintf(path, sizeof path, "events/%.*s/%s/id", (int)(colon - name), name, colon + 1);
    if (!proc_read_number(tracefs, path, &id))
        return errno == ENOENT ? sonde_error_create(SONDE_NOT_FOUND, "this kernel has no tracepoint %s", name)
                               : sonde_error_errno("read the number of the tracepoint %s", name);
    attr->type = PERF_TYPE_TRACEPOINT;
    attr->config = (uint64_t)id;
    return NULL;
}

static struct sonde_error *unknown_event(const char *name)
{
    struct nearest nearest = { .wanted = name };
    for (size_t i = 0; i < COUNT_OF(named_events); i++)
        nearest_offer(&nearest, named_events[i].name);
    struct sonde_error *err = sonde_error_create(SONDE_INVALID_ARGUMENT, "there is no event '%s'", name);
    if (nearest_is_close(&nearest))
        return sonde_error_hint(err, "did you mean '%s'?", nearest.best);
    return sonde_error_hint(err, "events are named like cycles, page-faults, L1-dcache-load-misses, r01c2 "
                                 "or sched:sched_switch");
}

// Takes ":u", ":k" or both off the end.
static void parse_modes(char *name, struct perf_event_attr *attr)
{
    char *modes = strrchr(name, ':');
    if (!modes || !modes[1] || modes[1 + strspn(modes + 1, "uk")])
        return;
    attr->exclude_user = !strchr(modes, 'u');
    attr->exclude_kernel = !strchr(modes, 'k');
    *modes = 0;
}

struct perf_event_attr perf_event_dummy(void)
{
    return (struct perf_event_attr){
        .size = sizeof(struct perf_event_attr),
        .type = PERF_TYPE_SOFTWARE,
        .config = PERF_COUNT_SW_DUMMY,
        .sample_type = PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME,
        .read_format = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING,
        .sample_id_all = true,
        .exclude_kernel = true,
        .exclude_hv = true,
        // BOOTTIME cannot be read in an NMI, so the kernel refuses it for hardware counters.
        .use_clockid = true,
        .clockid = CLOCK_MONOTONIC,
    };
}

struct sonde_error *perf_event_parse(const char *root, const char *name, struct perf_event *ret)
{
    *ret = (struct perf_event){ .attr = perf_event_dummy() };
    char bare[sizeof ret->name];
    if (strlen(name) >= sizeof bare || !text_is_utf8(name))
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "an event's name is at most %zu bytes of UTF-8",
                                  sizeof bare - 1);
    strcpy(ret->name, name);
    strcpy(bare, name);
    ret->attr.exclude_kernel = ret->attr.exclude_hv = false;
    parse_modes(bare, &ret->attr);
    if (parse_named(bare, &ret->attr) || parse_cache(bare, &ret->attr) || parse_raw(bare, &ret->attr))
        return NULL;
    if (!strchr(bare, ':'))
        return unknown_event(bare);
    if (!root)
        return sonde_error_create(SONDE_PERMISSION_DENIED,
                                  "the tracepoint %s needs the `system` grant; connect as "
                                  "an admin",
                                  bare);
    return parse_tracepoint(root, bare, &ret->attr);
}

void perf_event_choose_fields(struct perf_event *event, Pb__PerfConfig__CallGraph call_graph, uint32_t stack_bytes)
{
    struct perf_event_attr *attr = &event->attr;
    event->call_graph = call_graph;
    // Asked for its period, a software event would ignore a fixed one and sample every time.
    if (attr->freq || attr->sample_period == 1)
        attr->sample_type |= PERF_SAMPLE_PERIOD;
    if (call_graph != PB__PERF_CONFIG__CALL_GRAPH__NONE)
        attr->sample_type |= PERF_SAMPLE_CALLCHAIN;
    if (call_graph == PB__PERF_CONFIG__CALL_GRAPH__DWARF) {
        attr->sample_type |= PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
        attr->sample_regs_user = stack_perf_register_mask(perf_event_kernel_arch());
        attr->sample_stack_user = stack_bytes;
        attr->exclude_callchain_user = true;
    } else if (call_graph == PB__PERF_CONFIG__CALL_GRAPH__LBR) {
        attr->sample_type |= PERF_SAMPLE_BRANCH_STACK;
        attr->branch_sample_type = PERF_SAMPLE_BRANCH_USER | PERF_SAMPLE_BRANCH_CALL_STACK |
                                   PERF_SAMPLE_BRANCH_NO_FLAGS | PERF_SAMPLE_BRANCH_NO_CYCLES;
    }
}

enum stack_arch perf_event_kernel_arch(void)
{
    struct utsname system;
    if (uname(&system) != 0 || STACK_ARCH_NATIVE != STACK_ARCH_ARM)
        return STACK_ARCH_NATIVE;
    // A 32-bit system may run on a 64-bit kernel, which then may call itself armv8l.
    return strcmp(system.machine, "armv8l") == 0 ? STACK_ARCH_ARM64 : stack_arch_from_name(system.machine);
}

bool perf_event_is_hardware(const struct perf_event *event)
{
    uint32_t type = event->attr.type;
    return type == PERF_TYPE_HARDWARE || type == PERF_TYPE_HW_CACHE || type == PERF_TYPE_RAW;
}

bool perf_event_counts_time(const struct perf_event *event)
{
    return event->is_off_cpu ||
           (event->attr.type == PERF_TYPE_SOFTWARE && event->attr.config <= PERF_COUNT_SW_TASK_CLOCK);
}

uint32_t perf_event_core_type(const char *root, uint32_t cpu)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/sys/bus/event_source/devices", root);
    DIR *folder = opendir(path);
    if (!folder)
        return 0;
    int64_t type = 0;
    for (struct dirent *entry; !type && (entry = readdir(folder));) {
        SCOPED(cpu_list) cpus = { 0 };
        snprintf(path, sizeof path, "%s/cpus", entry->d_name);
        if (!cpu_list_read(dirfd(folder), path, &cpus) || !cpu_list_has(&cpus, cpu))
            continue;
        snprintf(path, sizeof path, "%s/type", entry->d_name);
        proc_read_number(dirfd(folder), path, &type);
    }
    closedir(folder);
    return (uint32_t)type;
}

static int open_exactly(struct perf_event_attr attr, int32_t tid, int cpu)
{
    return (int)syscall(SYS_perf_event_open, &attr, tid, cpu, -1, PERF_FLAG_FD_CLOEXEC);
}

int perf_event_open(const struct perf_event_attr *attr, int32_t tid, int cpu, uint32_t core_type)
{
    struct perf_event_attr for_core = *attr;
    if (attr->type == PERF_TYPE_HARDWARE || attr->type == PERF_TYPE_HW_CACHE)
        for_core.config |= (uint64_t)core_type << 32;
    else if (attr->type == PERF_TYPE_RAW && core_type)
        for_core.type = core_type;
    int fd = open_exactly(for_core, tid, cpu);
    // Kernels that cannot be told the kind of core find it by the CPU.
    return fd < 0 && core_type ? open_exactly(*attr, tid, cpu) : fd;
}

int64_t perf_event_sysctl(const char *name, int64_t fallback)
{
    char path[128];
    int64_t value;
    snprintf(path, sizeof path, "/proc/sys/kernel/perf_event_%s", name);
    return proc_read_number(AT_FDCWD, path, &value) ? value : fallback;
}

struct sonde_error *perf_event_refusal(const char *what, int paranoid)
{
    int cause = errno;
    struct sonde_error *err = sonde_error_errno("%s", what);
    int64_t level = perf_event_sysctl("paranoid", INT_MIN);
    if (cause == ENOSYS || level == INT_MIN)
        return sonde_error_hint(err, "the kernel needs CONFIG_PERF_EVENTS");
    if (cause == EMFILE)
        return sonde_error_hint(err, "each thread needs a descriptor for each CPU and event: raise sonded's limit of "
                                     "open files, or sample the whole system");
    if (cause != EACCES && cause != EPERM)
        return err;
    if (level > paranoid && geteuid() != 0)
        return sonde_error_hint(err,
                                "kernel.perf_event_paranoid is %d: run `sysctl kernel.perf_event_paranoid=%d`, or "
                                "run sonded as root or with CAP_PERFMON",
                                (int)level, paranoid);
    return sonde_error_hint(err, "sonded needs CAP_PERFMON and the right to trace the process, and no seccomp filter "
                                 "that forbids perf_event_open, as a container's does");
}
