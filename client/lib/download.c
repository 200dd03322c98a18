#include <errno.h>
#include <stdio.h>
#include <sys/stat.h>

#include "client/lib/client.h"
#include "common/file.h"
#include "common/sha256.h"
#include "proto/htrace.h"
#include "proto/pb.h"

#define FIRST_BACKOFF_US 10000
#define LONGEST_BACKOFF_US 2000000
#define PATIENCE (15 * NS_PER_S)

enum {
    DATA_FIELD = 1
}; // Of ReadRecordingResponse.

struct transfer {
    struct sonde_client *client;
    const struct sonde_download_options *download;
    uint64_t reused;
    uint8_t header[HTRACE_HEADER_SIZE]; // The device's. Two files with the same header hold the same records.
    const char *part_path;
    int fd; // -1 while it is the header that is being fetched.
    uint64_t have, want;
    struct sonde_error *error;
    bool done;
};

static struct sonde_error *store(struct transfer *transfer, struct bytes data)
{
    if (data.size > transfer->want - transfer->have)
        return sonde_error_create(SONDE_DATA_LOSS, "the device sent more than the file has");
    if (transfer->fd < 0)
        memcpy(transfer->header + transfer->have, data.data, data.size);
    else if (!file_write_all(transfer->fd, data.data, data.size))
        return sonde_error_hint(sonde_error_errno("write %s", transfer->part_path), "pulling again goes on from there");
    transfer->have += data.size;
    if (transfer->fd >= 0 && transfer->download->progress)
        transfer->download->progress(transfer->download->context, transfer->have);
    return NULL;
}

static void on_piece(void *argument, struct sonde_bytes body, bool end, struct sonde_error *err)
{
    struct transfer *transfer = argument;
    struct pb_reader reader = pb_read(bytes_of_public(body));
    for (struct pb_field field; !err && pb_next(&reader, &field);)
        if (field.number == DATA_FIELD && field.bytes.size)
            err = store(transfer, field.bytes);
    if (!err && end && transfer->have < transfer->want)
        err = sonde_error_create(SONDE_DATA_LOSS, "%s is shorter than the device has said", transfer->download->file);
    transfer->error = err;
    transfer->done = end || err;
    if (transfer->done)
        sonde_client_cancel(transfer->client, transfer);
}

static struct sonde_error *try_to_fetch(struct transfer *transfer)
{
    Pb__ReadRecordingRequest request = PB__READ_RECORDING_REQUEST__INIT;
    request.name = (char *)transfer->download->recording;
    request.file = (char *)transfer->download->file;
    request.offset = transfer->have;
    request.size = transfer->want - transfer->have;
    transfer->done = false;
    TRY(client_call(transfer->client, "ReadRecording", &request.base, on_piece, transfer));
    TRY(client_wait(transfer->client, transfer, &transfer->done));
    return TAKE(transfer->error);
}

static struct sonde_error *fetch(struct transfer *transfer)
{
    uint64_t last_progress = clock_boottime();
    for (useconds_t backoff = FIRST_BACKOFF_US; transfer->have < transfer->want;) {
        uint64_t had = transfer->have;
        AUTO(sonde_error) err = try_to_fetch(transfer);
        if (transfer->have > had) {
            last_progress = clock_boottime();
            backoff = FIRST_BACKOFF_US;
        }
        // ABORTED: the server has been restarted, which its recordings survive.
        if (!err || (err->code != SONDE_UNAVAILABLE && err->code != SONDE_ABORTED))
            return TAKE(err);
        if (clock_boottime() - last_progress > PATIENCE)
            return sonde_error_hint(TAKE(err), "pulling again goes on from there");
        usleep(backoff);
        backoff = MIN(2 * backoff, LONGEST_BACKOFF_US);
    }
    return NULL;
}

// Its size if it begins with the device's header, and otherwise 0.
static uint64_t usable_size(const struct transfer *transfer, int fd)
{
    uint8_t header[HTRACE_HEADER_SIZE];
    struct stat status;
    if (fstat(fd, &status) < 0 || pread(fd, header, sizeof header, 0) != sizeof header ||
        memcmp(header, transfer->header, sizeof header) != 0 || (uint64_t)status.st_size > transfer->want)
        return 0;
    return (uint64_t)status.st_size;
}

static bool is_intact(const struct transfer *transfer, int fd)
{
    struct htrace_header header;
    if (!htrace_header_decode(transfer->header, &header) || header.length != transfer->want ||
        usable_size(transfer, fd) != transfer->want)
        return false;
    mbedtls_sha256_context hash;
    sha256_begin(&hash);
    uint8_t data[64 * KIB], digest[SHA256_SIZE];
    ssize_t size;
    for (off_t at = HTRACE_HEADER_SIZE; (size = pread(fd, data, sizeof data, at)) > 0; at += size)
        compat_sha256_update(&hash, data, (size_t)size);
    compat_sha256_finish(&hash, digest);
    mbedtls_sha256_free(&hash);
    return size == 0 && memcmp(digest, header.sha256, sizeof digest) == 0;
}

static struct sonde_error *fetch_from(struct transfer *transfer, uint64_t offset)
{
    transfer->have = transfer->reused = offset;
    if (ftruncate(transfer->fd, (off_t)offset) < 0)
        return sonde_error_errno("write %s", transfer->part_path);
    return fetch(transfer);
}

static struct sonde_error *download_file(struct sonde_client *client, const struct sonde_download_options *download,
                                         uint64_t *reused)
{
    SCOPED(buf) part_path = { 0 };
    buf_printf(&part_path, "%s.part", download->path);
    if (part_path.failed)
        return sonde_error_no_memory();
    struct transfer transfer = {
        .client = client,
        .download = download,
        .part_path = buf_string(&part_path),
        .fd = -1,
        .want = MIN(download->file_size, HTRACE_HEADER_SIZE),
    };
    TRY(fetch(&transfer));
    transfer.want = *reused = download->file_size;
    AUTO_FD present = open(download->path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (present >= 0 && is_intact(&transfer, present))
        return NULL;
    struct stat status;
    if (present >= 0 && fstat(present, &status) == 0 && !S_ISREG(status.st_mode))
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "%s is not a file; choose another -o", download->path);

    AUTO_FD fd = file_open_private(transfer.part_path, O_RDWR | O_APPEND | O_NOFOLLOW, NULL);
    if ((transfer.fd = fd) < 0)
        return sonde_error_errno("create %s", transfer.part_path);
    TRY(fetch_from(&transfer, usable_size(&transfer, fd)));
    bool intact = is_intact(&transfer, fd);
    // The damage may be in what was here before.
    if (!intact && transfer.reused) {
        TRY(fetch_from(&transfer, 0));
        intact = is_intact(&transfer, fd);
    }
    if (!intact)
        return sonde_error_create(SONDE_DATA_LOSS,
                                  "%s does not match its hash, so it is damaged on the device; %s is the copy, which "
                                  "may still open",
                                  download->file, transfer.part_path);
    if (fsync(fd) < 0 || rename(transfer.part_path, download->path) < 0)
        return sonde_error_errno("write %s", download->path);
    *reused = transfer.reused;
    return NULL;
}

struct sonde_error *sonde_download(struct sonde_client *client, const struct sonde_download_options *given,
                                   uint64_t *ret_reused)
{
    struct sonde_download_options options;
    TRY(API_READ(&options, given));
    if (!options.recording || !options.file || !options.path)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "a download needs `recording`, `file` and `path`");
    uint64_t reused = 0;
    TRY(download_file(client, &options, &reused));
    if (ret_reused)
        *ret_reused = reused;
    return NULL;
}
