#include "client/analysis/input/load.h"

#include <errno.h>
#include <fcntl.h>

#include "client/analysis/input/file_set.h"
#include "client/analysis/input/format.h"
#include "client/analysis/track/health.h"

struct load {
    struct trace *trace;
    load_progress *progress;
    void *context;
    uint64_t done, total;
    size_t files;
};

struct file_input {
    struct input input;
    struct load *load;
    int fd;
};

static void file_input_deinit(struct file_input *file)
{
    input_deinit(&file->input);
    close_fd(&file->fd);
}

static size_t read_file(struct input *input, uint8_t *to, size_t size)
{
    struct file_input *file = CONTAINER_OF(input, struct file_input, input);
    ssize_t got = TEMP_FAILURE_RETRY(read(file->fd, to, size));
    if (got < 0) {
        input->error = sonde_error_errno("read");
        return 0;
    }
    file->load->done += (size_t)got;
    if (file->load->progress)
        file->load->progress(file->load->context, file->load->done, file->load->total);
    return (size_t)got;
}

static int file_descriptor(const struct input *input)
{
    return CONTAINER_OF(input, struct file_input, input)->fd;
}

static struct sonde_error *load_file(struct load *load, const struct set_member *member)
{
    bool is_stdin = strcmp(member->path, "-") == 0;
    const char *name = is_stdin ? "stdin" : member->path;
    SCOPED(file_input)
    file = { { load->trace, read_file, .name = trace_intern_string(load->trace, name), file_descriptor }, load };
    file.fd = is_stdin ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0) : open(member->path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    if (file.fd < 0)
        return sonde_error_errno("open %s", name);
    if (member->optional && !format_recognise(&file.input) && !file.input.error) {
        health_note(load->trace, "skipped", "%s is not a trace", name);
        return NULL;
    }
    load->files++;
    return sonde_error_wrap(format_read(&file.input), "import %s", name);
}

struct sonde_error *trace_load(const char *const *paths, size_t count, const struct import_options *options,
                               load_progress *progress, void *context, struct trace **ret)
{
    SCOPED(file_set) set = { 0 };
    for (size_t i = 0; i < count; i++)
        TRY(file_set_add(&set, paths[i]));
    AUTO(trace) trace = NULL;
    TRY(trace_create(&trace));
    trace->options = *options;
    struct load load = { trace, progress, context };
    VEC_EACH(member, &set.members)
        load.total += member->size;
    VEC_EACH(member, &set.members)
        TRY(load_file(&load, member));
    if (!load.files)
        return sonde_error_create(SONDE_NOT_FOUND, "%s holds no trace", count ? paths[0] : "the command line");
    if (load.files > 1)
        health_describe(trace, "files", "%zu", load.files);
    trace->health->place = (struct place){ 0 };
    TRY(trace_finish(trace));
    *ret = TAKE(trace);
    return NULL;
}

bool trace_is_recognised(const char *path)
{
    struct load load = { 0 };
    SCOPED(file_input) file = { { NULL, read_file }, &load, open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY) };
    return file.fd < 0 || format_recognise(&file.input) || file.input.error;
}
