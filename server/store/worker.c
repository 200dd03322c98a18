#include "server/store/worker.h"

#include "common/loop.h"
#include "common/thread.h"
#include "server/buffer/bell.h"

STAILQ_HEAD(job_queue, job);

struct worker {
    pthread_t thread;
    bool has_thread;
    struct bell finished_bell;
    struct event *bell_rung;
    size_t backlog; // The loop's alone.

    pthread_mutex_t lock; // Guards everything below.
    pthread_cond_t work_to_do;
    struct job_queue waiting, finished;
    bool closing;
};

static struct job *pop(struct job_queue *queue)
{
    struct job *job = STAILQ_FIRST(queue);
    if (job)
        STAILQ_REMOVE_HEAD(queue, link);
    return job;
}

// NULL once the worker is closing and has nothing left.
static struct job *await_job(struct worker *worker)
{
    HOLD(&worker->lock);
    while (STAILQ_EMPTY(&worker->waiting) && !worker->closing)
        pthread_cond_wait(&worker->work_to_do, &worker->lock);
    return pop(&worker->waiting);
}

static void *work(void *argument)
{
    struct worker *worker = argument;
    for (struct job *job; (job = await_job(worker));) {
        job->run(job);
        HOLD(&worker->lock);
        STAILQ_INSERT_TAIL(&worker->finished, job, link);
        bell_ring(&worker->finished_bell);
    }
    return NULL;
}

static void hand_back(evutil_socket_t fd, short what, void *argument)
{
    struct worker *worker = argument;
    bell_quiet(&worker->finished_bell);
    bell_arm(&worker->finished_bell);
    // Only those that have finished by now, or a job that keeps coming back could hold the loop.
    struct job_queue finished = STAILQ_HEAD_INITIALIZER(finished);
    pthread_mutex_lock(&worker->lock);
    STAILQ_CONCAT(&finished, &worker->finished);
    pthread_mutex_unlock(&worker->lock);
    for (struct job *job; (job = pop(&finished));) {
        worker->backlog--;
        if (job->done)
            job->done(job);
    }
}

struct sonde_error *worker_create(struct event_base *base, struct worker **ret)
{
    AUTO(worker) worker = malloc(sizeof *worker);
    if (!worker)
        return sonde_error_no_memory();
    *worker = (struct worker){
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .work_to_do = PTHREAD_COND_INITIALIZER,
        .waiting = STAILQ_HEAD_INITIALIZER(worker->waiting),
        .finished = STAILQ_HEAD_INITIALIZER(worker->finished),
    };
    TRY(bell_init(&worker->finished_bell));
    worker->bell_rung = event_new(base, worker->finished_bell.fd, EV_READ | EV_PERSIST, hand_back, worker);
    if (!worker->bell_rung || event_add(worker->bell_rung, NULL) < 0)
        return sonde_error_no_memory();
    TRY(thread_start("store", work, worker, &worker->thread));
    worker->has_thread = true;
    *ret = TAKE(worker);
    return NULL;
}

void worker_destroy(struct worker *worker)
{
    if (!worker)
        return;
    if (worker->has_thread) {
        pthread_mutex_lock(&worker->lock);
        worker->closing = true;
        pthread_cond_signal(&worker->work_to_do);
        pthread_mutex_unlock(&worker->lock);
        pthread_join(worker->thread, NULL);
        hand_back(-1, 0, worker);
    }
    event_destroy(worker->bell_rung);
    bell_deinit(&worker->finished_bell);
    free(worker);
}

void worker_submit(struct worker *worker, struct job *job)
{
    worker->backlog++;
    HOLD(&worker->lock);
    STAILQ_INSERT_TAIL(&worker->waiting, job, link);
    pthread_cond_signal(&worker->work_to_do);
}

size_t worker_backlog(const struct worker *worker)
{
    return worker->backlog;
}
