#include <errno.h>
#include <fcntl.h>

#include "client/analysis/input/mapped_file.h"
#include "client/lib/api.h"
#include "client/lib/recording.h"
#include "common/file.h"
#include "common/text.h"
#include "proto/clocks.h"
#include "proto/htrace_reader.h"
#include "proto/htrace_writer.h"
#include "proto/sonde.pb-c.h"

struct sonde_writer {
    char *path;
    int fd; // Until the writer has it.
    bool created;
    struct htrace_writer *container;
    struct clock_snapshot clocks;
    uint64_t latest; // BOOTTIME of the newest record.
    struct buf batch;
};

struct sonde_error *sonde_writer_create(const char *path, struct sonde_writer **ret)
{
    AUTO(sonde_writer) writer = malloc(sizeof *writer);
    if (!writer)
        return sonde_error_no_memory();
    *writer = (struct sonde_writer){ .path = strdup(path), .fd = -1 };
    if (!writer->path)
        return sonde_error_no_memory();
    // A trace can hold addresses, paths and log lines, so it starts out private. O_NONBLOCK is for refusing a FIFO.
    writer->fd = file_open_private(path, O_WRONLY | O_NOCTTY | O_NONBLOCK, &writer->created);
    if (writer->fd < 0 ? errno == ENXIO : lseek(writer->fd, 0, SEEK_CUR) < 0)
        return sonde_error_create(SONDE_INVALID_ARGUMENT,
                                  "%s is not a file; a trace's header is rewritten as it grows, so it cannot be piped",
                                  path);
    if (writer->fd < 0)
        return sonde_error_errno("create %s", path);
    *ret = TAKE(writer);
    return NULL;
}

// Gives the run of whole records at the front of `rest`.
static struct sonde_error *replay(struct sonde_writer *writer, struct sonde_recording *recording, struct bytes rest,
                                  struct bytes *ret)
{
    struct htrace_reader reader = { 0 };
    struct htrace_item item;
    for (size_t size = 0;; size += item.size) {
        htrace_reader_next(&reader, (struct bytes){ rest.data + size, rest.size - size }, true, &item);
        if (item.kind != HTRACE_ITEM_RECORD) {
            *ret = (struct bytes){ rest.data, size };
            return NULL;
        }
        struct bytes encoded = { rest.data + size + HTRACE_PREFIX_SIZE, item.size - HTRACE_PREFIX_SIZE };
        TRY(recording_replay(recording, &item.record, encoded));
        if (item.record.sequence)
            writer->latest = MAX(writer->latest, item.record.boottime);
    }
}

struct sonde_error *sonde_writer_reopen(const char *path, struct sonde_recording *recording, struct sonde_writer **ret)
{
    AUTO(sonde_writer) writer = NULL;
    TRY(sonde_writer_create(path, &writer));
    AUTO_FD fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return sonde_error_errno("open %s", path);
    SCOPED(mapped_file) file = { 0 };
    TRY(mapped_file_init(&file, fd));
    struct bytes records = { 0 };
    if (file.bytes.size > HTRACE_HEADER_SIZE) {
        struct htrace_header header;
        if (!htrace_header_decode(file.bytes.data, &header))
            return sonde_error_create(SONDE_DATA_LOSS, "%s is not an .htrace; move it away", path);
        writer->clocks = header.clocks;
        TRY(replay(writer, recording,
                   (struct bytes){ file.bytes.data + HTRACE_HEADER_SIZE, file.bytes.size - HTRACE_HEADER_SIZE },
                   &records));
    }
    if (records.size)
        TRY(htrace_writer_reopen(take_fd(&writer->fd), path, &writer->clocks, records, &writer->container));
    writer->created = !records.size;
    *ret = TAKE(writer);
    return NULL;
}

void sonde_writer_destroy(struct sonde_writer *writer)
{
    if (!writer)
        return;
    if (writer->created && !writer->container)
        unlink(writer->path);
    close_fd(&writer->fd);
    htrace_writer_destroy(writer->container);
    buf_deinit(&writer->batch);
    free(writer->path);
    free(writer);
}

struct sonde_error *sonde_writer_add(struct sonde_writer *writer, const struct sonde_record *record)
{
    if (record->source && strcmp(record->source->name, SONDE_RECORD_OUTPUT) == 0)
        return NULL;
    if (strcmp(record->name, SONDE_RECORD_SESSION) == 0) {
        AUTO_PB(Pb__SessionHeader) header = NULL;
        TRY(message_unpack(&pb__session_header__descriptor, bytes_of_public(record->payload), &header));
        writer->clocks = clocks_from_message(header->clocks);
    }
    if (record->sequence)
        writer->latest = MAX(writer->latest, record->boottime);
    htrace_put_record(&writer->batch, bytes_of_public(record->encoded));
    return writer->batch.failed ? sonde_error_no_memory() : NULL;
}

struct sonde_error *sonde_writer_add_clock(struct sonde_writer *writer, const struct sonde_clock_estimate *clock)
{
    Pb__ClockEstimate message = PB__CLOCK_ESTIMATE__INIT;
    message.device_ns = clock->device_ns;
    message.host_ns = clock->host_ns;
    message.drift_ppb = clock->drift_ppb;
    message.uncertainty_ns = clock->uncertainty_ns;
    message.drift_uncertainty_ppb = clock->drift_uncertainty_ppb;
    message.round_trips = clock->round_trips;
    SCOPED(buf) payload = { 0 };
    SCOPED(buf) encoded = { 0 };
    TRY(message_encode(&message.base, &payload));
    struct record record = { bytes_of_string(RECORD_CLOCK), buf_bytes(&payload), .boottime = clock->device_ns };
    record_encode(&record, &encoded);
    if (!encoded.failed)
        htrace_put_record(&writer->batch, buf_bytes(&encoded));
    return encoded.failed || writer->batch.failed ? sonde_error_no_memory() : NULL;
}

struct sonde_error *sonde_writer_commit(struct sonde_writer *writer)
{
    if (!writer->batch.size)
        return NULL;
    if (!writer->container)
        TRY(htrace_writer_create(take_fd(&writer->fd), writer->path, &writer->clocks, &writer->container));
    struct sonde_error *err = htrace_writer_append(writer->container, buf_bytes(&writer->batch));
    buf_clear(&writer->batch);
    return err;
}

struct sonde_error *sonde_writer_finish(struct sonde_writer *writer)
{
    return writer->container ? htrace_writer_finish(writer->container, sonde_writer_duration(writer)) : NULL;
}

uint64_t sonde_writer_size(const struct sonde_writer *writer)
{
    return writer->container ? htrace_writer_size(writer->container) : 0;
}

uint64_t sonde_writer_duration(const struct sonde_writer *writer)
{
    return writer->latest > writer->clocks.boottime ? writer->latest - writer->clocks.boottime : 0;
}
