#include "plugins/support/sysfs.h"

#include <fnmatch.h>
#include <stdio.h>

#include "common/procfs.h"
#include "common/text.h"

struct sysfs_path sysfs_path(const char *format, ...)
{
    struct sysfs_path path;
    va_list args;
    va_start(args, format);
    vsnprintf(path.text, sizeof path.text, format, args);
    va_end(args);
    return path;
}

struct sysfs_name sysfs_name(const char *format, ...)
{
    struct sysfs_name name;
    va_list args;
    va_start(args, format);
    vsnprintf(name.text, sizeof name.text, format, args);
    va_end(args);
    text_repair_utf8(name.text, strlen(name.text));
    return name;
}

bool sysfs_has(const char *folder, const char *file)
{
    return access(sysfs_path("%s/%s", folder, file).text, F_OK) == 0;
}

struct sysfs_name sysfs_label(const char *folder, const char *file)
{
    char text[sizeof(struct sysfs_name)] = "";
    AUTO_FD fd = open(sysfs_path("%s/%s", folder, file).text, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    if (fd < 0 || read(fd, text, sizeof text - 1) < 0)
        return (struct sysfs_name){ "" };
    return sysfs_name("%.*s", (int)strcspn(text, "\n"), text);
}

bool sysfs_constant(const char *folder, const char *file, int64_t *value)
{
    struct sysfs_name label = sysfs_label(folder, file);
    char *end;
    *value = strtoll(label.text, &end, 10);
    return end != label.text;
}

struct sysfs_name sysfs_link(const char *folder, const char *file)
{
    struct sysfs_path target;
    ssize_t size = readlink(sysfs_path("%s/%s", folder, file).text, target.text, sizeof target.text - 1);
    target.text[MAX(size, 0)] = '\0';
    const char *slash = strrchr(target.text, '/');
    return sysfs_name("%s", slash ? slash + 1 : target.text);
}

bool sysfs_is_asleep(const char *device)
{
    return strcmp(sysfs_label(device, "power/runtime_status").text, "suspended") == 0;
}

struct sysfs_list sysfs_list(const char *folder, const char *pattern)
{
    struct sysfs_list list = { .path = sysfs_path("%s/", folder), .pattern = pattern };
    list.folder_size = strlen(list.path.text);
    list.count = scandir(folder, &list.entries, NULL, versionsort);
    return list;
}

bool sysfs_next(struct sysfs_list *list)
{
    while (list->next < list->count) {
        list->name = list->entries[list->next++]->d_name;
        if (fnmatch(list->pattern, list->name, FNM_PERIOD) == 0) {
            snprintf(list->path.text + list->folder_size, sizeof list->path.text - list->folder_size, "%s", list->name);
            return true;
        }
    }
    return false;
}

void sysfs_list_deinit(struct sysfs_list *list)
{
    for (int i = 0; i < list->count; i++)
        free(list->entries[i]);
    free(list->entries);
}
