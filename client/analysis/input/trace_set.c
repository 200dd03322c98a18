#include "client/analysis/input/trace_set.h"

#include <regex.h>

#include "client/analysis/input/file_set.h"
#include "client/analysis/input/load.h"
#include "common/log.h"

// The group is what the number of a part adds to a name.
#define PART_PATTERN "(_[0-9]{8}_[0-9]{6}_[0-9]+)\\.htrace$|(_[0-9]+)\\.appletrace$"

void trace_set_deinit(struct trace_set *set)
{
    VEC_EACH(trace, &set->traces) {
        VEC_EACH(path, &trace->paths)
            free(*path);
        vec_deinit(&trace->paths);
        free(trace->name);
    }
    vec_deinit(&set->traces);
}

static char *name_of_whole(const char *path)
{
    regex_t pattern;
    regmatch_t groups[3];
    char *name = strdup(path);
    if (!name || regcomp(&pattern, PART_PATTERN, REG_EXTENDED) != 0)
        return name;
    if (regexec(&pattern, path, COUNT_OF(groups), groups, 0) == 0) {
        const regmatch_t *number = &groups[groups[1].rm_so >= 0 ? 1 : 2];
        memmove(name + number->rm_so, name + number->rm_eo, strlen(name + number->rm_eo) + 1);
    }
    regfree(&pattern);
    return name;
}

static struct sonde_error *add_file(struct trace_set *set, struct set_member *file)
{
    AUTO_FREE char *name = name_of_whole(file->path);
    if (!name)
        return sonde_error_no_memory();
    struct set_trace *trace = NULL;
    VEC_EACH(known, &set->traces)
        if (strcmp(known->name, name) == 0)
            trace = known;
    if (!trace && (trace = vec_add(&set->traces)))
        *trace = (struct set_trace){ TAKE(name) };
    for (size_t i = 0; trace && i < trace->paths.count; i++)
        if (strcmp(trace->paths.items[i], file->path) == 0)
            return NULL;
    if (!trace || !vec_reserve(&trace->paths, 1))
        return sonde_error_no_memory();
    trace->paths.items[trace->paths.count++] = TAKE(file->path);
    return NULL;
}

// An .htrace that is none is what a failed recording leaves behind, so it is not passed over.
static bool is_stray(const struct set_member *file)
{
    const char *extension = strrchr(file->path, '.');
    return file->optional && !(extension && strcmp(extension, ".htrace") == 0) && !trace_is_recognised(file->path);
}

struct sonde_error *trace_set_add(struct trace_set *set, const char *path)
{
    SCOPED(file_set) files = { 0 };
    TRY(file_set_add(&files, path));
    size_t added = 0;
    VEC_EACH(file, &files.members) {
        if (is_stray(file)) {
            log_warning("%s is not a trace, and is skipped", file->path);
            continue;
        }
        TRY(add_file(set, file));
        added++;
    }
    return added ? NULL : sonde_error_create(SONDE_NOT_FOUND, "%s holds no trace", path);
}
