#include "plugins/probe/search.h"

#define BIT(request) (UINT64_C(1) << (request))

void search_deinit(struct search *search)
{
    VEC_EACH(subject, &search->subjects)
        map_deinit(&subject->searched);
    vec_deinit(&search->subjects);
}

void search_forget(struct search *search, int32_t pid)
{
    for (size_t i = search->subjects.count; i-- > 0;) {
        if (search->subjects.items[i].pid == pid) {
            map_deinit(&search->subjects.items[i].searched);
            vec_remove(&search->subjects, i);
        }
    }
}

static struct subject *subject_of(struct search *search, const struct sonde_target *target)
{
    VEC_EACH(subject, &search->subjects) {
        if (subject->pid == target->pid && subject->start_time == target->start_time)
            return subject;
    }
    search_forget(search, target->pid);
    bool added = vec_push(&search->subjects, (struct subject){ target->pid, target->start_time });
    return added ? &search->subjects.items[search->subjects.count - 1] : NULL;
}

static bool names_library(const char *request)
{
    return elf_skip_library(request) != request;
}

struct attempt {
    struct search *search;
    struct subject *subject;
    struct match match;
};

static struct sonde_error *take(void *context, const struct elf_definition *definition)
{
    struct attempt *attempt = context;
    struct match match = attempt->match;
    uint64_t bit = BIT(match.request);
    match.definition = definition;
    if (attempt->subject->closed & bit)
        return NULL;
    // What cannot be placed is not tried again.
    attempt->subject->closed |= bit;
    TRY(attempt->search->place(attempt->search, &match));
    if (!match.is_taken || !attempt->search->takes_one)
        attempt->subject->closed &= ~bit;
    attempt->subject->found |= match.is_taken ? bit : 0;
    attempt->search->ever_found |= attempt->subject->found;
    return NULL;
}

static struct sonde_error *search_mapping(struct attempt attempt, struct modules *modules, struct process *process,
                                          const struct mapping *mapping, bool is_program)
{
    const struct search *search = attempt.search;
    struct subject *subject = attempt.subject;
    const struct module *module = mapping->module;
    uint64_t *searched = map_slot(&subject->searched, hash_mix(module->identity.inode) ^ mapping->start);
    if (!searched)
        return sonde_error_no_memory();
    if ((*searched)++)
        return NULL;
    SCOPED(binary) binary = BINARY_INIT;
    attempt.match.binary = &binary;
    for (uint32_t i = 0; i < search->count; i++) {
        const char *request = search->requests[i];
        if (subject->closed & BIT(i) || (names_library(request) && !binary_is_named(module->path, request)))
            continue;
        if (!binary.module && !binary_open(&binary, modules, process, mapping))
            return NULL;
        attempt.match.request = i;
        TRY(binary_find(&binary, &(struct binary_query){ elf_skip_library(request), i, search->known,
                                                         search->known_count, take, &attempt }));
        if (is_program)
            subject->closed |= subject->found & BIT(i);
    }
    return NULL;
}

static struct sonde_error *search_process(struct attempt attempt, struct modules *modules, struct process *process)
{
    for (uint32_t i = 0; i < attempt.search->count; i++) {
        attempt.match.request = i;
        if (!*attempt.search->requests[i])
            TRY(take(&attempt, NULL));
    }
    struct stat program;
    if (fstatat(attempt.match.target->proc_fd, "exe", &program, 0) != 0)
        return NULL;
    for (int round = 0; round < 2; round++) {
        // Placing a match may read the mappings anew, and so move them.
        for (size_t i = 0; i < process->space.mappings.count; i++) {
            struct mapping mapping = process->space.mappings.items[i];
            bool is_program = ((const struct module *)mapping.module)->identity.inode == program.st_ino;
            if (is_program == (round == 0))
                TRY(search_mapping(attempt, modules, process, &mapping, is_program));
        }
    }
    return NULL;
}

struct sonde_error *search_update(struct search *search, struct perf_tasks *tasks, const struct sonde_target *target,
                                  bool *is_settled)
{
    struct process *process = perf_tasks_find_process(tasks, target->pid);
    struct subject *subject = subject_of(search, target);
    if (!subject)
        return sonde_error_no_memory();
    if (process && process->space.mappings.count && process->space.version != subject->version) {
        TRY(search_process((struct attempt){ search, subject, { target } }, &tasks->modules, process));
        subject->version = process->space.version;
    }
    *is_settled = (uint32_t)__builtin_popcountll(subject->closed) == search->count;
    return NULL;
}

static bool has_library(const struct process *process, const char *request)
{
    VEC_EACH(mapping, &process->space.mappings) {
        if (binary_is_named(((const struct module *)mapping->module)->path, request))
            return true;
    }
    return false;
}

struct sonde_error *search_check(const struct search *search, struct perf_tasks *tasks, int32_t pid)
{
    const struct process *process = perf_tasks_find_process(tasks, pid);
    for (uint32_t i = 0; process && i < search->count; i++) {
        const char *request = search->requests[i];
        if (search->ever_found & BIT(i))
            continue;
        if (!names_library(request) || has_library(process, request))
            return sonde_error_create(SONDE_NOT_FOUND,
                                      "%s (%d) has no %s '%s'; if it is stripped, give its debug file with --symbols, "
                                      "and for a library that it loads later, write LIB:SYMBOL",
                                      process->name, pid, search->noun, request);
        tasks->host->note(tasks->host, "'%s' waits for its library; what happens just after that is loaded is missed",
                          request);
    }
    return NULL;
}
