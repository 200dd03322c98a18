// hilog-plugin: the kernel's log, followed files and the command's output, as lines.
#include <fcntl.h>
#include <limits.h>
#include <sys/inotify.h>

#include "common/text.h"
#include "common/vec.h"
#include "plugins/builtin.h"
#include "plugins/log/tail.h"
#include "plugins/support/kernel_log.h"
#include "proto/hilog.pb-c.h"

enum {
    MAX_FILES = 64,
    MESSAGES_PER_TURN = 256,
    OUTPUT_PIPE_SIZE = 1024 * 1024,
};

// How long the last turn may go on reading logs that do not end.
#define CATCH_UP_TIME (2 * NS_PER_S)

struct logs {
    const struct sonde_host *host;
    Pb__HilogConfig *config;
    struct line_writer writer;
    struct kernel_log kernel;
    struct line_stream kernel_lines;
    int inotify_fd;
    VEC(struct tail) files;
    int output_fd; // The host's. -1 without a command, and once nothing writes to it.
    struct line_stream output_lines[2];
};

static bool read_kernel(struct logs *logs)
{
    static const char letters[] = "FFFEWIID"; // From LOG_EMERG on.
    struct line_stream *lines = &logs->kernel_lines;
    struct kernel_message message;
    for (int i = 0; i < MESSAGES_PER_TURN; i++) {
        if (!kernel_log_next(&logs->kernel, &message))
            return false;
        lines->level = letters[message.level];
        lines->tid = message.tid;
        line_stream_feed(lines, message.time, bytes_of_string(message.text));
        line_stream_finish(lines, message.time);
    }
    return true;
}

// A client on the device writes this pipe itself, so it may hold anything.
static bool read_output(struct logs *logs)
{
    for (int i = 0; i < MESSAGES_PER_TURN; i++) {
        struct sonde_output_chunk chunk;
        uint8_t data[PIPE_BUF];
        ssize_t size = logs->output_fd < 0 ? -1 : read(logs->output_fd, &chunk, sizeof chunk);
        if (size < 0)
            return false;
        if (size != sizeof chunk || chunk.size > sizeof data || chunk.fd < 1 || chunk.fd > 2 ||
            read(logs->output_fd, data, chunk.size) != chunk.size) {
            logs->output_fd = -1;
            return false;
        }
        struct line_stream *lines = &logs->output_lines[chunk.fd - 1];
        if (chunk.gap)
            line_stream_gap(lines, chunk.lost_lines, chunk.gap == SONDE_OUTPUT_GAP_MID_LINE);
        uint64_t now = clock_boottime();
        line_stream_feed(lines, MIN(chunk.time, now), (struct bytes){ data, chunk.size });
    }
    return true;
}

// Reads a bounded amount of each log. True if there is more.
static bool read_logs(struct logs *logs)
{
    char events[4096];
    // The events only wake us.
    bool more = logs->inotify_fd >= 0 && read(logs->inotify_fd, events, sizeof events) == sizeof events;
    more |= read_kernel(logs);
    more |= read_output(logs);
    VEC_EACH(file, &logs->files)
        more |= tail_read(file);
    return more;
}

static int log_flush(void *state)
{
    struct logs *logs = state;
    uint64_t now = clock_boottime();
    VEC_EACH(file, &logs->files)
        tail_look(file);
    read_logs(logs);
    return plugin_status(logs->host, line_batch_publish(&logs->writer.batch, now));
}

static void finish(struct logs *logs)
{
    uint64_t deadline = clock_boottime() + CATCH_UP_TIME;
    VEC_EACH(file, &logs->files)
        tail_look(file);
    while (read_logs(logs)) {
        if (clock_boottime() > deadline) {
            logs->host->note(logs->host, "a log grew faster than it could be read; its last lines are not counted");
            break;
        }
    }
    VEC_EACH(file, &logs->files)
        tail_finish(file);
    for (size_t i = 0; i < COUNT_OF(logs->output_lines); i++)
        line_stream_finish(&logs->output_lines[i], clock_boottime());
}

static int log_run(void *state)
{
    struct logs *logs = state;
    for (uint64_t due = 0;;) {
        if (clock_boottime() >= due) {
            due = clock_boottime() + LINE_BATCH_PERIOD;
            int status = log_flush(logs);
            if (status != SONDE_PLUGIN_OK)
                return status;
        }
        bool more = read_logs(logs);
        struct pollfd fds[] = {
            kernel_log_pollfd(&logs->kernel),
            { .fd = logs->output_fd, .events = POLLIN },
            { .fd = logs->inotify_fd, .events = POLLIN },
        };
        if (!logs->host->wait(logs->host, fds, COUNT_OF(fds), more ? 0 : due))
            break;
    }
    finish(logs);
    return SONDE_PLUGIN_OK;
}

static int log_start(void *state)
{
    struct logs *logs = state;
    logs->writer.batch.watermark = clock_boottime();
    kernel_log_start(&logs->kernel);
    VEC_EACH(file, &logs->files)
        tail_start(file);
    // What the command wrote during a pause. One read takes it all, and so ends between two chunks.
    AUTO_FREE void *old = logs->output_fd >= 0 ? malloc(OUTPUT_PIPE_SIZE) : NULL;
    if (old && read(logs->output_fd, old, OUTPUT_PIPE_SIZE) == 0)
        logs->output_fd = -1;
    return SONDE_PLUGIN_OK;
}

static void log_stop(void *state)
{
    struct logs *logs = state;
    VEC_EACH(file, &logs->files)
        tail_deinit(file);
    vec_deinit(&logs->files);
    close_fd(&logs->inotify_fd);
    kernel_log_deinit(&logs->kernel);
    line_batch_deinit(&logs->writer.batch);
    message_destroy(logs->config);
    free(logs);
}

static int open_files(struct logs *logs)
{
    const struct sonde_host *host = logs->host;
    size_t count = logs->config->n_files;
    if (count > MAX_FILES)
        return host->fail(host, SONDE_PLUGIN_BAD_CONFIG, "at most %d files can be followed", MAX_FILES);
    if (!vec_reserve(&logs->files, count))
        return plugin_status(host, sonde_error_no_memory());
    if (count && (logs->inotify_fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC)) < 0)
        host->note(host, "inotify is not available, so the lines of files are timed to 100 ms");
    int status = SONDE_PLUGIN_OK;
    for (size_t i = 0; i < count && status == SONDE_PLUGIN_OK; i++)
        status =
            tail_init(&logs->files.items[logs->files.count++], &logs->writer, logs->config->files[i], logs->inotify_fd);
    return status;
}

static void open_output(struct logs *logs)
{
    const struct sonde_host *host = logs->host;
    if (logs->config->no_output || (logs->output_fd = host->command_output(host)) < 0)
        return;
    fcntl(logs->output_fd, F_SETPIPE_SZ, OUTPUT_PIPE_SIZE);
    uint32_t pid = 0;
    const struct sonde_target *const *targets;
    for (size_t i = 0, count = host->targets(host, &targets); i < count; i++)
        pid = targets[i]->launched ? (uint32_t)targets[i]->pid : pid;
    logs->output_lines[0] = (struct line_stream){ &logs->writer, "stdout", 'I', pid };
    logs->output_lines[1] = (struct line_stream){ &logs->writer, "stderr", 'W', pid };
}

static int configure(struct logs *logs)
{
    static const char *const levels[] = {
        [PB__HILOG_CONFIG__LEVEL__LEVEL_UNSPECIFIED] = "DIWEF",
        [PB__HILOG_CONFIG__LEVEL__DEBUG] = "DIWEF",
        [PB__HILOG_CONFIG__LEVEL__INFO] = "IWEF",
        [PB__HILOG_CONFIG__LEVEL__WARN] = "WEF",
        [PB__HILOG_CONFIG__LEVEL__ERROR] = "EF",
        [PB__HILOG_CONFIG__LEVEL__FATAL] = "F",
    };
    const struct sonde_host *host = logs->host;
    const Pb__HilogConfig *config = logs->config;
    if ((unsigned)config->log_level >= COUNT_OF(levels))
        return host->fail(host, SONDE_PLUGIN_BAD_CONFIG, "log_level is %d; use DEBUG, INFO, WARN, ERROR or FATAL",
                          (int)config->log_level);
    logs->writer = (struct line_writer){ { host, config->max_per_second }, levels[config->log_level] };
    logs->kernel_lines = (struct line_stream){ &logs->writer, "kernel" };
    plugin_note_ignored(host, config->device_type, "device_type", "every Linux device has the same logs");
    plugin_note_ignored(host, config->pid, "pid", "the kernel's log and files do not say who wrote a line");
    plugin_note_ignored(host, config->need_record, "need_record", "the lines are kept in the trace");
    plugin_note_ignored(host, config->need_clear, "need_clear", "old lines are passed over, and no log is erased");

    int status = open_files(logs);
    if (status != SONDE_PLUGIN_OK)
        return status;
    open_output(logs);
    AUTO(sonde_error) err = config->no_kernel ? NULL : kernel_log_open(&logs->kernel, host);
    if (logs->kernel.fd < 0 && logs->output_fd < 0 && !logs->files.count)
        return plugin_status(
            host, err ? TAKE(err)
                      : sonde_error_create(SONDE_INVALID_ARGUMENT, "no log is left; name a file, or launch a command"));
    if (err)
        host->note(host, "without the kernel's log: %s", err->message);
    return SONDE_PLUGIN_OK;
}

static int log_prepare(const struct sonde_host *host, const void *config, size_t size, void **state)
{
    struct logs *logs = calloc(1, sizeof *logs);
    if (!logs)
        return plugin_status(host, sonde_error_no_memory());
    logs->host = host;
    logs->kernel.fd = logs->inotify_fd = logs->output_fd = -1;
    int status = plugin_status(host, plugin_unpack_config(&pb__hilog_config__descriptor, config, size, &logs->config));
    if (status == SONDE_PLUGIN_OK)
        status = configure(logs);
    if (status == SONDE_PLUGIN_OK)
        *state = logs;
    else
        log_stop(logs);
    return status;
}

static int log_probe(const struct sonde_host *host)
{
    SCOPED(kernel_log) kernel = { .fd = -1 };
    AUTO(sonde_error) err = kernel_log_open(&kernel, host);
    if (err)
        host->note(host, "only files and a command's output: %s", err->message);
    return SONDE_PLUGIN_OK;
}

const struct sonde_plugin log_plugin = {
    PLUGIN_BUILTIN("hilog-plugin"),
    .summary = "The kernel's log, followed files and the command's output",
    .probe = log_probe,
    .prepare = log_prepare,
    .start = log_start,
    .run = log_run,
    .flush = log_flush,
    .stop = log_stop,
};
