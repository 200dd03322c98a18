// The methods about recordings. Their work is done on the worker's thread.
#include <errno.h>
#include <sys/stat.h>

#include "proto/htrace.h"
#include "proto/pb.h"
#include "server/rpc/methods.h"

#define PIECE_SIZE (128 * KIB)

enum {
    MAX_BACKLOG = 1024,
    DATA_FIELD = 1
};

// A call that the worker is working for. It has copies of all that it needs, because the call may be cancelled.
struct errand {
    struct job job;
    struct server *server;
    struct call *call; // NULL once it is cancelled.
    bool with_worker;
    struct grant caller;
    ProtobufCMessage *request;
    // On the worker's thread: fills `response`. A stream sets `more` to be called again when there is room.
    struct sonde_error *(*work)(struct errand *errand);
    struct buf response;
    struct sonde_error *error;
    bool more;

    int fd; // For ReadRecording.
    uint64_t offset, end;
};

static void errand_destroy(struct errand *errand)
{
    close_fd(&errand->fd);
    sonde_error_destroy(errand->error);
    buf_deinit(&errand->response);
    message_destroy(errand->request);
    free(errand);
}

static void send_to_worker(void *argument)
{
    struct errand *errand = argument;
    if (errand->with_worker || (errand->more && !call_has_room(errand->call)))
        return;
    errand->with_worker = true;
    worker_submit(errand->server->worker, &errand->job);
}

static void run(struct job *job)
{
    struct errand *errand = CONTAINER_OF(job, struct errand, job);
    buf_clear(&errand->response);
    errand->error = errand->work(errand);
}

static void come_back(struct job *job)
{
    struct errand *errand = CONTAINER_OF(job, struct errand, job);
    errand->with_worker = false;
    if (errand->call && !errand->error && errand->more) {
        call_send(errand->call, buf_bytes(&errand->response));
        send_to_worker(errand);
        return;
    }
    if (errand->call && errand->error)
        call_fail(errand->call, TAKE(errand->error));
    else if (errand->call)
        call_reply_encoded(errand->call, &errand->response);
    errand_destroy(errand);
}

static void on_cancelled(void *argument)
{
    struct errand *errand = argument;
    errand->call = NULL;
    if (!errand->with_worker)
        errand_destroy(errand);
}

static struct sonde_error *begin(struct call *call, const ProtobufCMessage *request,
                                 struct sonde_error *(*work)(struct errand *errand))
{
    if (worker_backlog(call->server->worker) >= MAX_BACKLOG)
        return sonde_error_create(SONDE_RESOURCE_EXHAUSTED, "the device's disk is not keeping up; try again later");
    AUTO_FREE struct errand *errand = malloc(sizeof *errand);
    if (!errand)
        return sonde_error_no_memory();
    *errand = (struct errand){
        .job = { .run = run, .done = come_back },
        .server = call->server,
        .call = call,
        .caller = *call->caller,
        .work = work,
        .fd = -1,
    };
    TRY(message_copy(request, &errand->request));
    call->keeper = errand;
    call->cancelled = on_cancelled;
    call->room = send_to_worker;
    send_to_worker(TAKE(errand));
    return NULL;
}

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
    return begin(call, request, work_on_list);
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
    return begin(call, request, work_on_history);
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
    return begin(call, request, work_on_removal);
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
    return begin(call, request, work_on_piece);
}
