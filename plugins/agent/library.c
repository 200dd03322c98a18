// Finds the libraries that go into profiled programs.
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>

#include "plugins/agent/hub.h"

// From the folder of sonded: in the build tree, in a bundle, and installed under any prefix.
static const char *const relative_folders[] = { "../plugins", ".", ("../" SONDE_LIBRARY_FOLDER) };

struct sonde_error *agent_library_find(const char *name, char **ret)
{
    char own[PATH_MAX] = "", path[2 * PATH_MAX];
    char *slash = readlink("/proc/self/exe", own, sizeof own - 1) > 0 ? strrchr(own, '/') : NULL;
    for (size_t i = 0; slash && i < COUNT_OF(relative_folders); i++) {
        snprintf(path, sizeof path, "%.*s/%s/%s", (int)(slash - own), own, relative_folders[i], name);
        if ((*ret = realpath(path, NULL)))
            return NULL;
    }
    snprintf(path, sizeof path, "%s/%s/%s", SONDE_PREFIX, SONDE_LIBRARY_FOLDER, name);
    if ((*ret = realpath(path, NULL)))
        return NULL;
    return sonde_error_create(SONDE_FAILED_PRECONDITION, "%s is missing; install it, or put it beside sonded", path);
}

// Without its groups, which are not known here: so a library may be readable although this says no.
static bool is_open_to(uint32_t uid, char *path)
{
    struct stat file;
    if (stat(path, &file) < 0 || !(file.st_mode & (file.st_uid == uid ? S_IRUSR : S_IROTH)))
        return false;
    for (char *slash; (slash = strrchr(path, '/')) && slash != path;) {
        *slash = '\0';
        if (stat(path, &file) < 0 || !(file.st_mode & (file.st_uid == uid ? S_IXUSR : S_IXOTH)))
            return false;
    }
    return true;
}

struct sonde_error *agent_library_preload(const struct sonde_host *host, const char *name)
{
    const struct sonde_target *const *targets;
    for (size_t i = host->targets(host, &targets); i-- > 0;) {
        if (!targets[i]->launched)
            continue;
        AUTO_FREE char *path = NULL;
        TRY(agent_library_find(name, &path));
        if (strpbrk(path, ": "))
            return sonde_error_create(SONDE_FAILED_PRECONDITION,
                                      "LD_PRELOAD cannot hold '%s'; move Sonde to a path without spaces or colons",
                                      path);
        if (host->launch_environment(host, "LD_PRELOAD", path, true))
            return sonde_error_no_memory();
        if (targets[i]->uid && targets[i]->uid != geteuid() && !is_open_to(targets[i]->uid, path))
            host->note(host, "uid %u may not be able to read %s in %s; install Sonde where it can", targets[i]->uid,
                       name, path);
    }
    return NULL;
}
