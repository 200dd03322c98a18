// The methods about recordings. Their work is done on the worker's thread.
#include <errno.h>
#include <sys/stat.h>

#include "proto/htrace.h"
#include "proto/pb.h"
#include "server/rpc/errand.h"

#define PIECE_SIZE (128 * KIB)

enum {
    DATA_FIELD = 1
};

static void note(const struct errand *errand, const char *action, const char *subject, const char *detail)
{
    history_write(errand->server->store, errand->caller.name, action, subject, detail);
}

static struct sonde_error *work_on_list(struct errand *errand)
{
    const Pb__ListRecordingsRequest *request = (void *)errand->request;
    AUTO_PB(Pb__ListRecordingsResponse) response = NULL;
    TRY(store_list(errand->server->store, &errand->caller, request->name, &response));
    message_pack(&response->base, &errand->response);
    return NULL;
}

struct sonde_error *list_recordings(struct call *call, const void *request)
{
    return errand_begin(call, request, work_on_list, NULL);
}

static struct sonde_error *work_on_history(struct errand *errand)
{
    AUTO_PB(Pb__ListHistoryResponse) response = NULL;
    TRY(store_history(errand->server->store, &errand->caller, &response));
    message_pack(&response->base, &errand->response);
    return NULL;
}

struct sonde_error *list_history(struct call *call, const void *request)
{
    return errand_begin(call, request, work_on_history, NULL);
}

static struct sonde_error *work_on_removal(struct errand *errand)
{
    const Pb__RemoveRecordingRequest *request = (void *)errand->request;
    TRY(store_remove(errand->server->store, &errand->caller, request->name));
    note(errand, "remove", request->name, "");
    return NULL;
}

struct sonde_error *remove_recording(struct call *call, const void *request)
{
    return errand_begin(call, request, work_on_removal, NULL);
}

static struct sonde_error *open_for_reading(struct errand *errand, const Pb__ReadRecordingRequest *request)
{
    struct stat status;
    TRY(store_open_file(errand->server->store, &errand->caller, request->name, request->file, &errand->fd));
    if (fstat(errand->fd, &status) < 0)
        return sonde_error_errno("read %s", request->file);
    uint64_t size = (uint64_t)status.st_size;
    if (request->offset > size)
        return sonde_error_create(SONDE_OUT_OF_RANGE, "the offset is beyond the end of %s", request->file);
    errand->offset = request->offset;
    errand->end = request->size ? request->offset + MIN(request->size, size - request->offset) : size;
    // A look at the header is not a download.
    if (errand->end > HTRACE_HEADER_SIZE)
        note(errand, "pull", request->name, request->file);
    return NULL;
}

static struct sonde_error *work_on_piece(struct errand *errand)
{
    const Pb__ReadRecordingRequest *request = (void *)errand->request;
    if (errand->fd < 0)
        TRY(open_for_reading(errand, request));
    size_t size = (size_t)MIN(errand->end - errand->offset, PIECE_SIZE);
    pb_put_head(&errand->response, DATA_FIELD, PB_BYTES, size);
    uint8_t *piece = buf_reserve(&errand->response, size);
    if (errand->response.failed)
        return sonde_error_no_memory();
    errno = EIO;
    if (pread(errand->fd, piece, size, (off_t)errand->offset) != (ssize_t)size)
        return sonde_error_errno("read %s", request->file);
    errand->response.size += size;
    errand->offset += size;
    errand->more = errand->offset < errand->end;
    return NULL;
}

struct sonde_error *read_recording(struct call *call, const void *request)
{
    return errand_begin(call, request, work_on_piece, NULL);
}
