// A thread for work that may block, so that the loop never does. Jobs run one at a time, in order.
#pragma once

#include <event2/event.h>
#include <sys/queue.h>

#include "common/error.h"

// Part of whatever the job works on.
struct job {
    STAILQ_ENTRY(job) link;
    void (*run)(struct job *job);  // On the worker's thread.
    void (*done)(struct job *job); // Optional: afterwards, on the loop's. It may free or submit the job.
};

struct worker;

struct sonde_error *worker_create(struct event_base *base, struct worker **ret);

// Finishes the jobs that it has been given.
void worker_destroy(struct worker *worker);
DEFINE_AUTO(worker)

// From the loop's thread.
void worker_submit(struct worker *worker, struct job *job);

// Jobs that have been submitted and are not done.
size_t worker_backlog(const struct worker *worker);
