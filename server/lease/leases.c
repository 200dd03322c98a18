#include "server/lease/leases.h"

#include "common/log.h"
#include "common/loop.h"
#include "proto/message.h"

// A lease that has run out must leave the file, or the next boot would renew it.
static void settle(struct job *job)
{
    struct leases *leases = CONTAINER_OF(job, struct leases, settling);
    leases->remaining = 0;
    log_and_drop(lease_file_settle(leases->place, &leases->remaining));
}

static void on_settled(struct job *job)
{
    struct leases *leases = CONTAINER_OF(job, struct leases, settling);
    leases->is_settling = false;
    if (leases->settle_again || leases->remaining)
        timer_set(leases->timer, leases->settle_again ? 0 : leases->remaining);
}

static void on_timer(evutil_socket_t fd, short what, void *argument)
{
    struct leases *leases = argument;
    leases->settle_again = leases->is_settling;
    if (!leases->is_settling)
        worker_submit(leases->worker, &leases->settling);
    leases->is_settling = true;
}

void leases_watch(struct leases *leases)
{
    event_active(leases->timer, 0, 0);
}

struct sonde_error *leases_create(struct event_base *base, struct worker *worker, struct lease_place place,
                                  struct leases **ret)
{
    AUTO_FREE struct leases *leases = malloc(sizeof *leases);
    if (!leases)
        return sonde_error_no_memory();
    *leases = (struct leases){ .place = place, .worker = worker, .settling = { .run = settle, .done = on_settled } };
    if (!(leases->timer = evtimer_new(base, on_timer, leases)))
        return sonde_error_no_memory();
    leases_watch(leases);
    *ret = TAKE(leases);
    return NULL;
}

void leases_destroy(struct leases *leases)
{
    if (leases)
        event_destroy(leases->timer);
    free(leases);
}

struct sonde_error *leases_admit(const struct leases *leases, const char *token)
{
    AUTO_PB(Pb__StoredLease) stored = NULL;
    TRY(lease_file_read(leases->place, &stored));
    if (*token && strcmp(stored->broken_token, token) == 0)
        return sonde_error_create(SONDE_FAILED_PRECONDITION, "%s has broken this job's lease", stored->broken_by);
    if (stored->lease)
        return strcmp(stored->token, token) == 0 ? NULL : lease_refusal(stored->lease);
    return leases->claims ? sonde_error_create(SONDE_FAILED_PRECONDITION, "another job is leasing the device") : NULL;
}
