// probe-plugin: times functions with a uprobe on each one's entry and others on its return instructions.
//
// The kernel's return probe replaces the return address, so an exception that passes it ends the program. It serves
// only for a function whose return instructions are not all known, in a process that has no exceptions.
//
// The events are opened per CPU and filtered by process here: with `inherit`, the target's fork would fail.
#include <errno.h>
#include <fnmatch.h>
#include <stdio.h>

#include "common/procfs.h"
#include "common/thread.h"
#include "plugins/builtin.h"
#include "plugins/probe/exits.h"
#include "plugins/probe/observer.h"
#include "plugins/support/bridge.h"
#include "plugins/timing/program/pattern.h"
#include "proto/record.h"

enum {
    MAX_SITES = 64,
    MAX_NESTING = 64, // The kernel's return probes go no deeper.
};

// An event's index is its site's times KINDS, plus one of these.
enum kind {
    ENTRY,
    EXIT,   // An instruction that shows all frames up to the stack pointer to be gone.
    RETURN, // The kernel's return probe.
    KINDS,
};

struct site {
    struct file_identity identity;
    uint64_t address;
    char *name;
    bool has_tail_call;
};

struct prober {
    struct observer observer;
    Pb__ProbeConfig *config;
    VEC(struct site) sites;
    bool has_noted_nesting;
};

// Entered by a jump, left twice, or keen to know their caller: a changed return address would break the program.
static const char *const unsafe_names[] = {
    "_start", "_dl_start*", "_dl_runtime_*", "*.cold",       "*.cold.*",   "*setjmp",    "*vfork",
    "*clone", "*clone3",    "*etcontext",    "*swapcontext", "__restore*", "_Unwind_*",  "__cxa_*throw",
    "dlopen", "dlmopen",    "dlsym",         "dlvsym",       "*mcount",    "__fentry__", "__x86*thunk*",
};

static bool is_in(const struct site *site, const struct binary *binary)
{
    return memcmp(&site->identity, &binary->module->identity, sizeof site->identity) == 0;
}

static struct sonde_error *uprobe_type(uint32_t *ret)
{
    int64_t type;
    if (!proc_read_number(AT_FDCWD, "/sys/bus/event_source/devices/uprobe/type", &type))
        return sonde_error_create(SONDE_FAILED_PRECONDITION,
                                  "this kernel has no uprobes; it needs Linux 4.17 and CONFIG_UPROBE_EVENTS");
    *ret = (uint32_t)type;
    return NULL;
}

static struct sonde_error *refusal(const char *name)
{
    bool is_denied = errno == EACCES || errno == EPERM, is_full = errno == EMFILE;
    struct sonde_error *err = sonde_error_errno("put a uprobe on %s", name);
    if (is_full)
        return sonde_error_hint(err,
                                "a function takes two or more descriptors a CPU: raise sonded's limit of open files");
    return is_denied ? sonde_error_hint(err, "run sonded as root or with CAP_SYS_ADMIN") : err;
}

static const char *obstacle_of(const struct binary *binary, const struct elf_definition *function)
{
    GElf_Shdr header;
    for (size_t i = 0; i < COUNT_OF(unsafe_names); i++) {
        if (fnmatch(unsafe_names[i], function->name, 0) == 0)
            return "it does not return as other functions do";
    }
    if (function->type == STT_GNU_IFUNC)
        return "it only chooses an implementation; probe that one by its name in the debug file";
    if (elf_section_named(binary->elf, ".gopclntab", &header))
        return "Go moves its stacks, and would crash";
    return NULL;
}

// A compiler moves unlikely code out of a function, under its name. That is jumped to, and never called.
static bool is_cold_part(const char *name)
{
    return fnmatch("*.cold", name, 0) == 0 || fnmatch("*.cold.*", name, 0) == 0;
}

// For messages. A C++ function is named as a request may name it.
struct plain_name {
    char text[256];
};

static struct plain_name plain_name(const char *symbol)
{
    struct plain_name name;
    if (!pattern_plain_name(symbol, name.text, sizeof name.text))
        snprintf(name.text, sizeof name.text, "%s", symbol);
    return name;
}

// Every process that runs the file takes the trap, so the file must be the client's to disturb.
static struct sonde_error *check_grant(const struct sonde_host *host, const struct binary *binary)
{
    struct stat status;
    if (host->has_system_grant(host) || (fstat(binary->fd, &status) == 0 && host->may_profile(host, status.st_uid)))
        return NULL;
    return sonde_error_create(SONDE_PERMISSION_DENIED,
                              "a probe slows every process that runs %s, which is another user's file; that needs the "
                              "`system` grant",
                              binary->module->path);
}

// The path of a file of the target that has them, or NULL.
static const char *find_exceptions(struct perf_tasks *tasks, int32_t pid)
{
    struct process *process = perf_tasks_find_process(tasks, pid);
    VEC_EACH(mapping, &process->space.mappings) {
        SCOPED(binary) binary = BINARY_INIT;
        if (binary_open(&binary, &tasks->modules, process, mapping) && binary_has_exceptions(&binary))
            return binary.module->path;
    }
    return NULL;
}

// For the newest site.
static struct sonde_error *open_probe(struct prober *prober, const struct binary *binary, uint64_t address,
                                      enum kind kind)
{
    uint32_t site = (uint32_t)prober->sites.count - 1;
    // By descriptor, so that it is the very file that was read.
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", binary->fd);
    struct perf_event_attr attr = prober->observer.attr;
    attr.config = kind == RETURN;
    attr.uprobe_path = (uintptr_t)path;
    attr.probe_offset = binary_offset_of(binary, address);
    bool is_open = observer_open(&prober->observer, &attr, site * KINDS + kind, -1);
    return is_open ? NULL : refusal(prober->sites.items[site].name);
}

// Without `exits`, it gets the kernel's return probe.
static struct sonde_error *add_site(struct prober *prober, const struct binary *binary,
                                    const struct elf_definition *function, const struct exits *exits)
{
    bool is_new_file = true;
    VEC_EACH(site, &prober->sites)
        is_new_file &= !is_in(site, binary);
    struct site site = { binary->module->identity, function->address, strdup(function->name),
                         .has_tail_call = !exits || exits->has_tail_call };
    if (!site.name || !vec_push(&prober->sites, site)) {
        free(site.name);
        return sonde_error_no_memory();
    }
    // The ends first, so that no call is seen to begin whose end cannot be.
    uint64_t catching = is_new_file ? binary_find_catch(binary) : 0;
    if (catching)
        TRY(open_probe(prober, binary, catching, EXIT));
    if (!exits)
        TRY(open_probe(prober, binary, function->address, RETURN));
    for (size_t i = 0; exits && i < exits->count; i++)
        TRY(open_probe(prober, binary, exits->addresses[i], EXIT));
    return open_probe(prober, binary, function->address, ENTRY);
}

static struct sonde_error *time_function(struct prober *prober, const struct match *match, bool is_pattern)
{
    const struct sonde_host *host = prober->observer.host;
    const struct elf_definition *function = match->definition;
    struct exits exits;
    TRY(exits_find(match->binary, function->address, &exits));
    // One without any exit never returns, or runs on into the next.
    if (exits.quality == EXITS_EXACT && exits.count)
        return add_site(prober, match->binary, function, &exits);
    const char *thrower = find_exceptions(&prober->observer.collector.tasks, match->target->pid);
    if (!thrower)
        return add_site(prober, match->binary, function, NULL);
    if (exits.quality == EXITS_EARLY)
        host->note(host, "%s" NOTE_CALL_ENDS_EARLY, plain_name(function->name).text);
    if (exits.quality != EXITS_UNKNOWN)
        return add_site(prober, match->binary, function, &exits);
    AUTO(sonde_error) err = sonde_error_create(
        SONDE_FAILED_PRECONDITION,
        "%s cannot be probed: its returns are unknown or more than %d, and the kernel's return probe would make an "
        "exception of %s end the program; probe its caller, or use --calls",
        plain_name(function->name).text, MAX_EXITS, thrower);
    if (!is_pattern)
        return TAKE(err);
    host->note(host, "%s", err->message);
    return NULL;
}

static struct sonde_error *place(struct search *search, struct match *match)
{
    struct prober *prober = CONTAINER_OF(search, struct prober, observer.search);
    const struct binary *binary = match->binary;
    const struct elf_definition *function = match->definition;
    const char *request = search->requests[match->request];
    if ((function->type != STT_FUNC && function->type != STT_GNU_IFUNC) || function->address < binary->code_start ||
        function->address >= binary->code_end || is_cold_part(function->name))
        return NULL;
    // The kernel probes no Thumb code, and returns from a probed function to a Thumb caller in the wrong mode.
    if (elf_file_unwind_tables(binary->file)->arch == STACK_ARCH_ARM)
        return sonde_error_create(SONDE_FAILED_PRECONDITION,
                                  "%s cannot be probed: uprobes crash 32-bit ARM programs; use --calls",
                                  function->name);
    const char *obstacle = obstacle_of(binary, function);
    bool is_pattern = strpbrk(elf_skip_library(request), "*?[");
    if (obstacle && !is_pattern)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "%s cannot be probed: %s", function->name, obstacle);
    // A trap in the middle of an instruction would change the program, and the address may be the client's word.
    struct symbol around = elf_file_function(binary->file, function->address);
    if (obstacle || around.start != function->address)
        return NULL;
    const struct sonde_host *host = prober->observer.host;
    if (!around.name && !host->has_system_grant(host) &&
        !unwind_function_start(elf_file_unwind_tables(binary->file), function->address, &around.start))
        return sonde_error_create(SONDE_PERMISSION_DENIED,
                                  "no symbol or unwind table on the device shows that %s begins at that address; "
                                  "probing it needs the `system` grant",
                                  function->name);
    match->is_taken = true;
    VEC_EACH(site, &prober->sites) {
        if (site->address == function->address && is_in(site, binary))
            return NULL;
    }
    if (prober->sites.count == MAX_SITES)
        return sonde_error_create(SONDE_RESOURCE_EXHAUSTED,
                                  "'%s' makes it more than %d functions; narrow it, or use --calls", request,
                                  MAX_SITES);
    TRY(check_grant(host, binary));
    return time_function(prober, match, is_pattern);
}

static const struct open_call *innermost(const struct lane *lane)
{
    return lane->calls.count ? &lane->calls.items[lane->calls.count - 1] : NULL;
}

// Ends the calls whose frames lie below `stack_pointer`.
static void end_left_calls(struct timing_writer *writer, const struct hit *hit, uint64_t stack_pointer)
{
    struct lane *lane = hit->lane;
    for (; lane->calls.count && innermost(lane)->stack_pointer < stack_pointer; lane->calls.count--)
        timing_put_end(writer, hit->time);
}

static struct sonde_error *enter(struct prober *prober, const struct hit *hit, struct open_call call)
{
    struct observer *observer = &prober->observer;
    struct lane *lane = hit->lane;
    // longjmp or an exception may have left calls. But a tail call has its caller's stack pointer, too.
    end_left_calls(&observer->writer, hit, call.stack_pointer);
    const struct open_call *top = innermost(lane);
    if (top && (top->site == call.site || !prober->sites.items[top->site].has_tail_call))
        end_left_calls(&observer->writer, hit, call.stack_pointer + 1);
    if (lane->calls.count >= MAX_NESTING) {
        if (!prober->has_noted_nesting)
            observer->host->note(observer->host, "calls more than %d probes deep are counted as lost", MAX_NESTING);
        prober->has_noted_nesting = true;
        observer->host->loss(observer->host, 2);
        return NULL;
    }
    if (!vec_push(&lane->calls, call))
        return sonde_error_no_memory();
    timing_put_call(&observer->writer, hit->time,
                    observer_frame(observer, hit->process, hit->sample.ip, prober->sites.items[call.site].name));
    return NULL;
}

static void leave(struct timing_writer *writer, const struct hit *hit, struct open_call call)
{
    const uint64_t return_address = 8; // At most this much is popped by the return itself.
    struct lane *lane = hit->lane;
    end_left_calls(writer, hit, call.stack_pointer - return_address);
    const struct open_call *top = innermost(lane);
    if (top && top->site == call.site && top->stack_pointer <= call.stack_pointer) {
        lane->calls.count--;
        timing_put_end(writer, hit->time);
    }
}

static struct sonde_error *take_hit(struct observer *observer, const struct hit *hit)
{
    struct prober *prober = CONTAINER_OF(observer, struct prober, observer);
    struct open_call call = { hit->event / KINDS,
                              hit->sample.registers ? *(const uint64_t *)hit->sample.registers : 0 };
    timing_writer_select(&observer->writer, &hit->lane->thread);
    if (hit->event % KINDS == EXIT)
        end_left_calls(&observer->writer, hit, call.stack_pointer + 1);
    else if (hit->event % KINDS == RETURN)
        leave(&observer->writer, hit, call);
    else
        TRY(enter(prober, hit, call));
    return timing_writer_is_full(&observer->writer) ? timing_writer_flush(&observer->writer) : NULL;
}

static void *close_taps(void *taps)
{
    taps_deinit(taps);
    free(taps);
    return NULL;
}

// The kernel waits out a grace period for each uprobe that is closed, which would count as part of the recording.
static void close_in_background(struct taps *taps)
{
    struct taps *moved = malloc(sizeof *moved);
    if (!moved)
        return;
    *moved = *taps;
    pthread_t thread;
    AUTO(sonde_error) err = thread_start("close-probes", close_taps, moved, &thread);
    if (err) {
        free(moved);
        return;
    }
    pthread_detach(thread);
    *taps = (struct taps){ 0 };
}

static void prober_destroy(struct prober *prober)
{
    if (!prober)
        return;
    if (prober->sites.count)
        close_in_background(&prober->observer.taps);
    observer_deinit(&prober->observer);
    VEC_EACH(site, &prober->sites)
        free(site->name);
    vec_deinit(&prober->sites);
    message_destroy(prober->config);
    free(prober);
}
DEFINE_AUTO(prober)

// The kernel checks the right to probe before it looks for the file.
static struct sonde_error *check_kernel(uint32_t *type)
{
    struct perf_event_attr attr = perf_event_dummy();
    TRY(uprobe_type(type));
    attr.type = *type;
    attr.config = 0;
    attr.uprobe_path = (uintptr_t) "/";
    AUTO_FD fd = perf_event_open(&attr, 0, -1, 0);
    return fd < 0 && (errno == EACCES || errno == EPERM || errno == ENOSYS) ? refusal("a function") : NULL;
}

static struct sonde_error *prober_create(const struct sonde_host *host, const void *data, size_t size, void **state)
{
    static const unsigned stack_pointers[] = {
        [STACK_ARCH_X86_64] = 7, [STACK_ARCH_ARM64] = 31, [STACK_ARCH_ARM] = 13
    };
    AUTO(prober) prober = calloc(1, sizeof *prober);
    if (!prober)
        return sonde_error_no_memory();
    TRY(plugin_unpack_config(&pb__probe_config__descriptor, data, size, &prober->config));
    const Pb__ProbeConfig *config = prober->config;
    struct observer *observer = &prober->observer;
    if (!config->n_functions || config->n_functions > MAX_REQUESTS)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "name from 1 to %d functions", MAX_REQUESTS);
    observer->search =
        (struct search){ "function", .known = config->known, .known_count = config->n_known, .place = place };
    for (size_t i = 0; i < config->n_functions; i++) {
        if (!*elf_skip_library(config->functions[i]))
            return sonde_error_create(SONDE_INVALID_ARGUMENT, "'%s' is not [LIB:]SYMBOL", config->functions[i]);
        observer->search.requests[observer->search.count++] = config->functions[i];
    }
    observer->take_hit = take_hit;
    uint32_t type = 0;
    TRY(check_kernel(&type));
    TRY(observer_init(observer, host));
    TRY(triggers_init(&observer->writer.judge.triggers, host, TRIGGER_ON(RULE_DURATION)));
    observer->attr.type = type;
    observer->attr.sample_regs_user = UINT64_C(1) << stack_pointers[perf_event_kernel_arch()];
    *state = TAKE(prober);
    return NULL;
}

static int probe_prepare(const struct sonde_host *host, const void *data, size_t size, void **state)
{
    return plugin_status(host, prober_create(host, data, size, state));
}

static int probe_probe(const struct sonde_host *host)
{
    uint32_t type;
    return plugin_status(host, check_kernel(&type));
}

static void probe_stop(void *state)
{
    prober_destroy(state);
}

const struct sonde_plugin probe_plugin = {
    PLUGIN_BUILTIN("probe-plugin"), .summary = "Entry and exit of chosen functions, through uprobes",
    .probe = probe_probe,           .prepare = probe_prepare,
    .start = observer_start,        .run = observer_run,
    .flush = observer_flush,        .stop = probe_stop,
};
