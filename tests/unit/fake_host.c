#include "tests/unit/fake_host.h"

#include <ftw.h>
#include <limits.h>
#include <stdio.h>

#include "common/clock.h"
#include "common/file.h"
#include "common/text.h"
#include "proto/record.h"
#include "proto/textproto.h"

static struct fake_host *host_of(const struct sonde_host *table)
{
    return CONTAINER_OF(table, struct fake_host, table);
}

static void host_emit(const struct sonde_host *table, const void *payload, size_t size, uint32_t events)
{
    assert_true(size <= RECORD_MAX_PAYLOAD);
    struct buf record = { 0 };
    buf_append(&record, payload, size);
    assert_true(vec_push(&host_of(table)->records, record));
}

static PRINTF_LIKE(2) void host_note(const struct sonde_host *table, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    buf_vprintf(&host_of(table)->notes, format, args);
    va_end(args);
    buf_append_byte(&host_of(table)->notes, '\n');
}

static PRINTF_LIKE(3) int host_fail(const struct sonde_host *table, int status, const char *format, ...)
{
    buf_clear(&host_of(table)->failure);
    va_list args;
    va_start(args, format);
    buf_vprintf(&host_of(table)->failure, format, args);
    va_end(args);
    return status;
}

static int open_process(const struct sonde_host *table, int32_t pid)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/proc/%d", table->root, pid);
    return open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

struct sonde_target *fake_host_target(struct fake_host *host, int32_t pid)
{
    assert_true(host->target_count < COUNT_OF(host->targets));
    struct sonde_target *target = &host->targets[host->target_count];
    host->target_pointers[host->target_count++] = target;
    *target = (struct sonde_target){ .pid = pid, .proc_fd = open_process(&host->table, pid) };
    assert_true(target->proc_fd >= 0);
    return target;
}

static int host_authorize(const struct sonde_host *table, int32_t pid, const char *name, bool wait)
{
    AUTO_FD fd = open_process(table, pid);
    if (fd < 0)
        return wait ? SONDE_PLUGIN_OK : host_fail(table, SONDE_PLUGIN_NOT_FOUND, "no process %d", pid);
    fake_host_target(host_of(table), pid);
    return SONDE_PLUGIN_OK;
}

static size_t host_targets(const struct sonde_host *table, const struct sonde_target *const **targets)
{
    *targets = host_of(table)->target_pointers;
    return host_of(table)->target_count;
}

static bool host_is_targeted(const struct sonde_host *table)
{
    return host_of(table)->target_count > 0;
}

static bool host_may_profile(const struct sonde_host *table, uint32_t uid)
{
    return !uid || uid != host_of(table)->denied_uid;
}

static bool host_has_system_grant(const struct sonde_host *table)
{
    return !host_of(table)->lacks_system_grant;
}

static uint64_t host_convert_time(const struct sonde_host *table, uint64_t time, int clock)
{
    return time + clock_read(clock) - clock_boottime();
}

int fake_host_setup(void **state)
{
    struct fake_host *host = *state = calloc(1, sizeof *host);
    assert_non_null(host);
    strcpy(host->root, "/tmp/sonde-fixture-XXXXXX");
    host->table = (struct sonde_host){
        .size = offsetof(struct sonde_host, is_flight_recorder),
        .root = mkdtemp(host->root),
        .interval_ns = NS_PER_S,
        .emit = host_emit,
        .note = host_note,
        .fail = host_fail,
        .authorize = host_authorize,
        .targets = host_targets,
        .is_targeted = host_is_targeted,
        .may_profile = host_may_profile,
        .has_system_grant = host_has_system_grant,
        .convert_time = host_convert_time,
    };
    return host->table.root ? 0 : -1;
}

static void stop_instance(struct fake_host *host)
{
    if (host->plugin)
        host->plugin->stop(host->state);
    host->plugin = NULL;
}

int fake_host_teardown(void **state)
{
    struct fake_host *host = *state;
    stop_instance(host);
    fake_host_remove(host, "");
    for (size_t i = 0; i < host->target_count; i++)
        close(host->targets[i].proc_fd);
    VEC_EACH(record, &host->records)
        buf_deinit(record);
    VEC_EACH(message, &host->messages)
        message_destroy(*message);
    vec_deinit(&host->records);
    vec_deinit(&host->messages);
    buf_deinit(&host->notes);
    buf_deinit(&host->failure);
    free(host);
    return 0;
}

static void make_path(const struct fake_host *host, const char *path, char rooted[PATH_MAX])
{
    snprintf(rooted, PATH_MAX, "%s%s", host->root, path);
    char *slash = strrchr(rooted, '/');
    *slash = '\0';
    assert_ok(file_make_dirs(rooted, 0755));
    *slash = '/';
}

void fake_host_write(struct fake_host *host, const char *path, const char *format, ...)
{
    char rooted[PATH_MAX];
    make_path(host, path, rooted);
    AUTO_FD fd = open(rooted, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);
    va_list args;
    va_start(args, format);
    int written = vdprintf(fd, format, args);
    va_end(args);
    assert_true(written >= 0);
}

void fake_host_link(struct fake_host *host, const char *path, const char *destination)
{
    char rooted[PATH_MAX];
    make_path(host, path, rooted);
    assert_int_equal(symlink(destination, rooted), 0);
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    return remove(path);
}

void fake_host_remove(struct fake_host *host, const char *path)
{
    char rooted[PATH_MAX];
    make_path(host, path, rooted);
    assert_int_equal(nftw(rooted, remove_entry, 16, FTW_DEPTH | FTW_PHYS), 0);
}

void fake_host_write_process(struct fake_host *host, struct fake_process process)
{
    char path[64];
    char *name = path + (process.tid ? sprintf(path, "/proc/%d/task/%d/", process.pid, process.tid)
                                     : sprintf(path, "/proc/%d/", process.pid));
    strcpy(name, "stat");
    fake_host_write(host, path, "%d (%s) %c 1 0 0 0 -1 0 0 0 0 0 %u %u %u 0 20 0 1 0 %u 8192000 %u 0\n",
                    process.tid ? process.tid : process.pid, process.comm, process.state ? process.state : 'S',
                    process.utime, process.stime, process.cutime, process.start_ticks, process.resident_pages);
    strcpy(name, "status");
    fake_host_write(host, path, "Uid:\t%u\t0\t0\t0\nVmSize:\t    8000 kB\nVmRSS:\t%u kB\n", process.uid,
                    4 * process.resident_pages);
    strcpy(name, "cmdline");
    fake_host_write(host, path, "%s%c--flag%c", process.argv0 ? process.argv0 : "", 0, 0);
}

int fake_host_start(struct fake_host *host, const struct sonde_plugin *plugin, const ProtobufCMessageDescriptor *config,
                    const char *text)
{
    stop_instance(host);
    AUTO_PB(ProtobufCMessage) message = NULL;
    assert_ok(textproto_parse(config, "config", bytes_of_string(text), &(struct textproto_options){ .strict = true },
                              &message));
    SCOPED(buf) encoded = { 0 };
    message_pack(message, &encoded);
    int status = plugin->prepare(&host->table, encoded.data, encoded.size, &host->state);
    if (status)
        return status;
    host->plugin = plugin;
    return plugin->start ? plugin->start(host->state) : SONDE_PLUGIN_OK;
}

void *fake_host_record(struct fake_host *host, const ProtobufCMessageDescriptor *data, size_t index)
{
    assert_true(index < host->records.count);
    void *message = NULL;
    assert_ok(message_unpack(data, buf_bytes(&host->records.items[index]), &message));
    assert_true(vec_push(&host->messages, message));
    return message;
}

void *fake_host_sample(struct fake_host *host, const ProtobufCMessageDescriptor *data)
{
    size_t before = host->records.count;
    if (host->plugin->sample(host->state))
        fail_msg("%s", buf_string(&host->failure));
    assert_true(host->records.count > before);
    return fake_host_record(host, data, host->records.count - 1);
}
