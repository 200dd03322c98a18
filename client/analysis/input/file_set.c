#include "client/analysis/input/file_set.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <sys/stat.h>

#include "common/buf.h"

#define APPLETRACE_FILES "*.appletrace"

void file_set_deinit(struct file_set *set)
{
    VEC_EACH(member, &set->members)
        free(member->path);
    vec_deinit(&set->members);
}

static struct sonde_error *add_member(struct file_set *set, const char *path, const struct stat *status, bool optional)
{
    // A shell pattern such as *.appletrace names again the files that the first one brought along.
    VEC_EACH(member, &set->members)
        if (strcmp(member->path, path) == 0)
            return NULL;
    struct set_member member = { strdup(path), S_ISREG(status->st_mode) ? (uint64_t)status->st_size : 0, optional };
    if (member.path && vec_push(&set->members, member))
        return NULL;
    free(member.path);
    return sonde_error_no_memory();
}

// `folder` is empty or ends with a slash. Numbers in names sort by value.
static struct sonde_error *add_matches(struct file_set *set, const char *folder, const char *pattern, bool optional)
{
    struct dirent **entries = NULL;
    int count = scandir(*folder ? folder : ".", &entries, NULL, versionsort);
    struct sonde_error *err = count < 0 && optional ? sonde_error_errno("list %s", folder) : NULL;
    SCOPED(buf) path = { 0 };
    for (int i = 0; i < count; i++) {
        buf_clear(&path);
        buf_printf(&path, "%s%s", folder, entries[i]->d_name);
        struct stat status;
        if (!err && fnmatch(pattern, entries[i]->d_name, FNM_PERIOD) == 0 && stat(buf_string(&path), &status) == 0 &&
            S_ISREG(status.st_mode))
            err = add_member(set, buf_string(&path), &status, optional);
        free(entries[i]);
    }
    free(entries);
    return err;
}

static void append_literal(struct buf *pattern, const char *text, size_t size)
{
    for (size_t i = 0; i < size; i++)
        buf_printf(pattern, "\\%c", text[i]);
}

// The files beside `path` that have `infix` in front of its extension.
static struct sonde_error *add_siblings(struct file_set *set, const char *path, const char *infix, bool optional)
{
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    const char *dot = strrchr(name, '.'), *extension = dot ? dot : name + strlen(name);
    SCOPED(buf) folder = { 0 };
    SCOPED(buf) pattern = { 0 };
    buf_append(&folder, path, (size_t)(name - path));
    append_literal(&pattern, name, (size_t)(extension - name));
    buf_append_string(&pattern, infix);
    append_literal(&pattern, extension, strlen(extension));
    return add_matches(set, buf_string(&folder), buf_string(&pattern), optional);
}

static struct sonde_error *add_folder(struct file_set *set, const char *path)
{
    size_t before = set->members.count;
    SCOPED(buf) folder = { 0 };
    buf_printf(&folder, "%s%s", path, path[strlen(path) - 1] == '/' ? "" : "/");
    TRY(add_matches(set, buf_string(&folder), APPLETRACE_FILES, true));
    if (set->members.count == before)
        TRY(add_matches(set, buf_string(&folder), "*", true));
    return set->members.count > before ? NULL
                                       : sonde_error_create(SONDE_NOT_FOUND, "the folder %s holds no file", path);
}

struct sonde_error *file_set_add(struct file_set *set, const char *path)
{
    struct stat status = { 0 };
    if (strcmp(path, "-") == 0) {
        fstat(STDIN_FILENO, &status);
        return add_member(set, path, &status, false);
    }
    if (stat(path, &status) != 0) {
        AUTO(sonde_error) missing = sonde_error_errno("open %s", path);
        size_t before = set->members.count;
        if (missing->errno_value == ENOENT)
            TRY(add_siblings(set, path, "_[0-9]*_[0-9]*_[0-9]*", false));
        return set->members.count > before ? NULL : TAKE(missing);
    }
    if (S_ISDIR(status.st_mode))
        return add_folder(set, path);
    TRY(add_member(set, path, &status, false));
    return fnmatch(APPLETRACE_FILES, path, 0) == 0 ? add_siblings(set, path, "_[0-9]*", true) : NULL;
}
