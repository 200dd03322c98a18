#include "client/lib/trace_file.h"

#include <errno.h>
#include <fcntl.h>

#include "common/text.h"
#include "proto/clocks.h"
#include "proto/htrace_writer.h"

struct sonde_trace_file {
    char *path;
    int fd; // Until the writer has it.
    bool created;
    struct htrace_writer *writer;
    struct clock_snapshot clocks;
    uint64_t latest; // BOOTTIME of the newest record.
    struct buf batch;
};

struct sonde_error *sonde_trace_file_create(const char *path, struct sonde_trace_file **ret)
{
    AUTO(sonde_trace_file) file = malloc(sizeof *file);
    if (!file)
        return sonde_error_no_memory();
    *file = (struct sonde_trace_file){ .path = strdup(path), .fd = -1 };
    if (!file->path)
        return sonde_error_no_memory();
    // A trace can hold addresses, paths and log lines, so it starts out private. O_NONBLOCK is for refusing a FIFO.
    int flags = O_WRONLY | O_CREAT | O_CLOEXEC | O_NOCTTY | O_NONBLOCK;
    file->fd = open(path, flags | O_EXCL, 0600);
    file->created = file->fd >= 0;
    if (file->fd < 0 && errno == EEXIST)
        file->fd = open(path, flags, 0600);
    if (file->fd < 0 ? errno == ENXIO : lseek(file->fd, 0, SEEK_CUR) < 0)
        return sonde_error_create(SONDE_INVALID_ARGUMENT,
                                  "%s is not a file; a trace's header is rewritten as it grows, so it cannot be piped",
                                  path);
    if (file->fd < 0)
        return sonde_error_errno("create %s", path);
    *ret = TAKE(file);
    return NULL;
}

void sonde_trace_file_destroy(struct sonde_trace_file *file)
{
    if (!file)
        return;
    if (file->created && !file->writer)
        unlink(file->path);
    close_fd(&file->fd);
    htrace_writer_destroy(file->writer);
    buf_deinit(&file->batch);
    free(file->path);
    free(file);
}

struct sonde_error *sonde_trace_file_add(struct sonde_trace_file *file, const struct sonde_record *record)
{
    if (record->source && strcmp(record->source->cursor.source, RECORD_OUTPUT) == 0)
        return NULL;
    if (bytes_equal_string(record->fields.name, RECORD_SESSION)) {
        AUTO_PB(Pb__SessionHeader) header = NULL;
        TRY(message_unpack(&pb__session_header__descriptor, record->fields.payload, &header));
        file->clocks = clocks_from_message(header->clocks);
    }
    if (record->fields.sequence)
        file->latest = MAX(file->latest, record->fields.boottime);
    htrace_put_record(&file->batch, record->encoded);
    return file->batch.failed ? sonde_error_no_memory() : NULL;
}

struct sonde_error *sonde_trace_file_commit(struct sonde_trace_file *file)
{
    if (!file->batch.size)
        return NULL;
    if (!file->writer)
        TRY(htrace_writer_create(take_fd(&file->fd), file->path, &file->clocks, &file->writer));
    struct sonde_error *err = htrace_writer_append(file->writer, buf_bytes(&file->batch));
    buf_clear(&file->batch);
    return err;
}

struct sonde_error *sonde_trace_file_finish(struct sonde_trace_file *file)
{
    return file->writer ? htrace_writer_finish(file->writer, sonde_trace_file_duration(file)) : NULL;
}

uint64_t sonde_trace_file_size(const struct sonde_trace_file *file)
{
    return file->writer ? htrace_writer_size(file->writer) : 0;
}

uint64_t sonde_trace_file_duration(const struct sonde_trace_file *file)
{
    return file->latest > file->clocks.boottime ? file->latest - file->clocks.boottime : 0;
}
