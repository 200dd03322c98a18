#include "proto/htrace_writer.h"

#include <endian.h>
#include <errno.h>

#include "proto/htrace_hash.h"

struct htrace_writer {
    int fd;
    char *name;
    struct htrace_header header;
    mbedtls_sha256_context hash;
};

// Gives how much was written; errno tells why that is less than `size`.
static size_t write_at(int fd, const uint8_t *data, size_t size, uint64_t offset)
{
    size_t done = 0;
    while (done < size) {
        ssize_t written = pwrite(fd, data + done, size - done, (off_t)(offset + done));
        if (written < 0 && errno != EINTR)
            break;
        done += (size_t)MAX(written, 0);
    }
    return done;
}

static struct sonde_error *write_header(struct htrace_writer *writer)
{
    uint8_t stored[HTRACE_HEADER_SIZE];
    htrace_header_encode(&writer->header, stored);
    return write_at(writer->fd, stored, sizeof stored, 0) < sizeof stored ? sonde_error_errno("write %s", writer->name)
                                                                          : NULL;
}

// Adds the whole records among these bytes to the header.
static void account(struct htrace_writer *writer, struct bytes written)
{
    size_t whole = 0;
    while (written.size - whole >= HTRACE_PREFIX_SIZE) {
        uint32_t prefix;
        memcpy(&prefix, written.data + whole, sizeof prefix);
        if (le32toh(prefix) > written.size - whole - HTRACE_PREFIX_SIZE)
            break;
        whole += HTRACE_PREFIX_SIZE + le32toh(prefix);
        writer->header.segments += 2;
    }
    htrace_hash_update(&writer->hash, written.data, whole);
    writer->header.length += whole;
}

struct sonde_error *htrace_writer_create(int fd, const char *name, const struct clock_snapshot *clocks,
                                         struct htrace_writer **ret)
{
    return htrace_writer_reopen(fd, name, clocks, (struct bytes){ 0 }, ret);
}

struct sonde_error *htrace_writer_reopen(int fd, const char *name, const struct clock_snapshot *clocks,
                                         struct bytes records, struct htrace_writer **ret)
{
    AUTO(htrace_writer) writer = calloc(1, sizeof *writer);
    if (!writer) {
        close(fd);
        return sonde_error_no_memory();
    }
    writer->fd = fd;
    writer->header = (struct htrace_header){ .length = HTRACE_HEADER_SIZE, .clocks = *clocks };
    mbedtls_sha256_init(&writer->hash);
    compat_sha256_starts(&writer->hash);
    if (!(writer->name = strdup(name)))
        return sonde_error_no_memory();
    if (records.size)
        account(writer, records);
    // EINVAL: a device such as /dev/null.
    if (ftruncate(fd, records.size ? (off_t)writer->header.length : 0) < 0 && errno != EINVAL)
        return sonde_error_errno("empty %s", name);
    TRY(write_header(writer));
    *ret = TAKE(writer);
    return NULL;
}

void htrace_writer_destroy(struct htrace_writer *writer)
{
    if (!writer)
        return;
    close(writer->fd);
    mbedtls_sha256_free(&writer->hash);
    free(writer->name);
    free(writer);
}

void htrace_put_prefix(struct buf *batch, size_t size)
{
    uint32_t prefix = htole32((uint32_t)size);
    buf_append(batch, &prefix, sizeof prefix);
}

void htrace_put_record(struct buf *batch, struct bytes encoded)
{
    htrace_put_prefix(batch, encoded.size);
    buf_append(batch, encoded.data, encoded.size);
}

struct sonde_error *htrace_writer_append(struct htrace_writer *writer, struct bytes batch)
{
    if (!batch.size)
        return NULL;
    size_t written = write_at(writer->fd, batch.data, batch.size, writer->header.length);
    AUTO(sonde_error) err = written < batch.size ? sonde_error_errno("write %s", writer->name) : NULL;
    account(writer, (struct bytes){ batch.data, written });
    if (err && ftruncate(writer->fd, (off_t)writer->header.length) < 0)
        return TAKE(err);
    AUTO(sonde_error) header_err = write_header(writer);
    return err ? TAKE(err) : TAKE(header_err);
}

struct sonde_error *htrace_writer_sync(struct htrace_writer *writer)
{
    return fdatasync(writer->fd) < 0 && errno != EINVAL ? sonde_error_errno("write %s", writer->name) : NULL;
}

struct sonde_error *htrace_writer_finish(struct htrace_writer *writer, uint64_t duration)
{
    compat_sha256_finish(&writer->hash, writer->header.sha256);
    writer->header.duration = MAX(duration, 1);
    // The records go first, so that a power cut cannot leave a finished header in front of missing ones.
    TRY(htrace_writer_sync(writer));
    TRY(write_header(writer));
    return htrace_writer_sync(writer);
}

void htrace_seal(struct buf *file, const struct clock_snapshot *clocks, uint64_t duration)
{
    struct htrace_writer writer = {
        .header = { .length = HTRACE_HEADER_SIZE, .clocks = *clocks, .duration = MAX(duration, 1) },
    };
    mbedtls_sha256_init(&writer.hash);
    compat_sha256_starts(&writer.hash);
    account(&writer, (struct bytes){ file->data + HTRACE_HEADER_SIZE, file->size - HTRACE_HEADER_SIZE });
    compat_sha256_finish(&writer.hash, writer.header.sha256);
    mbedtls_sha256_free(&writer.hash);
    htrace_header_encode(&writer.header, file->data);
}

uint64_t htrace_writer_size(const struct htrace_writer *writer)
{
    return writer->header.length;
}
