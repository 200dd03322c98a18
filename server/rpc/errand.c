#include "server/rpc/errand.h"

#define LARGE_LIST (16 * KIB)

enum {
    MAX_BACKLOG = 1024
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
    // A door looks at what is unread when a request arrives, and hundreds can arrive before the first is answered.
    bool is_large_list = !errand->error && errand->fd < 0 && errand->response.size > LARGE_LIST;
    if (errand->call && is_large_list && !call_has_room(errand->call))
        errand->error = sonde_error_create(SONDE_RESOURCE_EXHAUSTED,
                                           "too many responses are unread on this connection; read them first");
    if (errand->call && errand->error)
        call_fail(errand->call, sonde_error_copy(errand->error));
    else if (errand->call)
        call_reply_encoded(errand->call, &errand->response);
    if (errand->finish)
        errand->finish(errand);
    errand_destroy(errand);
}

static void on_cancelled(void *argument)
{
    struct errand *errand = argument;
    errand->call = NULL;
    if (!errand->with_worker)
        errand_destroy(errand);
}

struct sonde_error *errand_begin(struct call *call, const ProtobufCMessage *request,
                                 struct sonde_error *(*work)(struct errand *errand),
                                 void (*finish)(struct errand *errand))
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
        .finish = finish,
        .fd = -1,
    };
    TRY(message_copy(request, &errand->request));
    call->keeper = errand;
    call->cancelled = on_cancelled;
    call->room = send_to_worker;
    send_to_worker(TAKE(errand));
    return NULL;
}
