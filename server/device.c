#include "server/device.h"

#include <limits.h>
#include <stdio.h>
#include <sys/utsname.h>

#include "common/procfs.h"
#include "common/text.h"
#include "proto/message.h"

enum {
    TEXT_SIZE = 256
};

static void copy_text(struct bytes text, char out[TEXT_SIZE])
{
    snprintf(out, TEXT_SIZE, "%.*s", (int)MIN(text.size, TEXT_SIZE), text.size ? (const char *)text.data : "");
    text_repair_utf8(out, strlen(out));
}

// The rest of the first line that starts with `key`, behind separators such as `\t: ` and `="`.
static void find_line(const char *root, const char *file, const char *key, char out[TEXT_SIZE])
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s%s", root, file);
    SCOPED(buf) contents = { 0 };
    if (*out || !proc_read(AT_FDCWD, path, &contents))
        return;
    struct bytes rest = buf_bytes(&contents), line;
    while (proc_next_line(&rest, &line)) {
        size_t start = strlen(key);
        if (line.size < start || memcmp(line.data, key, start) != 0)
            continue;
        while (start < line.size && strchr(" \t:=\"", line.data[start]))
            start++;
        size_t end = line.size > start && line.data[line.size - 1] == '"' ? line.size - 1 : line.size;
        copy_text((struct bytes){ line.data + start, end - start }, out);
        return;
    }
}

struct sonde_error *device_describe(const char *root, Pb__DeviceDescription **ret)
{
    struct utsname names = { 0 };
    uname(&names);
    text_repair_utf8(names.nodename, strlen(names.nodename));
    text_repair_utf8(names.release, strlen(names.release));
    char os[TEXT_SIZE] = "", cpu_model[TEXT_SIZE] = "", boot_id[TEXT_SIZE] = "";
    find_line(root, "/etc/os-release", "PRETTY_NAME", os);
    find_line(root, "/proc/cpuinfo", "model name", cpu_model);
    find_line(root, "/proc/device-tree/model", "", cpu_model);
    find_line(root, "/proc/sys/kernel/random/boot_id", "", boot_id);

    Pb__DeviceDescription device = PB__DEVICE_DESCRIPTION__INIT;
    device.hostname = names.nodename;
    device.kernel = names.release;
    device.machine = names.machine;
    device.os = os;
    device.cpu_model = cpu_model;
    device.cpu_count = (uint32_t)sysconf(_SC_NPROCESSORS_CONF);
    device.page_size = (uint32_t)sysconf(_SC_PAGESIZE);
    device.memory_bytes = proc_physical_memory();
    device.boot_id = boot_id;
    device.server_version = SONDE_VERSION;
    return message_copy(&device.base, ret);
}
