// The methods about the device's lease.
#include <inttypes.h>

#include "common/text.h"
#include "server/rpc/errand.h"

enum {
    MIN_TOKEN = 16,
    MAX_TOKEN = 128,
    MAX_JOB = 256,
    MIN_PERIOD_MS = 1000,
    MAX_PERIOD_MS = 24 * 60 * 60 * 1000,
};

// A recording on the device that has no end in sight is part of that device, and waiting for it would be in vain.
static bool is_a_job(const struct session *session)
{
    const Pb__SessionTarget *target = session->request->target;
    return !session_is_offline(session) || session->config->sample_duration || (target && target->launch);
}

// A session that would disturb the holder of `token`, which is NULL for a job that has none yet.
static const struct session *find_other_job(const struct sessions *sessions, const char *token)
{
    const struct session *session;
    LIST_FOREACH(session, &sessions->all, link)
        if (!session_has_stopped(session) && is_a_job(session) &&
            (!token || strcmp(session->request->lease, token) != 0))
            return session;
    return NULL;
}

static struct sonde_error *check_request(const struct grant *caller, const Pb__AcquireLeaseRequest *request)
{
    if (caller->guest)
        return sonde_error_create(SONDE_PERMISSION_DENIED,
                                  "a lease shuts everybody else out, so it needs a certificate, or a `client { "
                                  "local_user }` entry in the server's config");
    if (strlen(request->token) < MIN_TOKEN || strlen(request->token) > MAX_TOKEN)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "`token` must have %d to %d bytes", MIN_TOKEN, MAX_TOKEN);
    if (strlen(request->job) > MAX_JOB || !text_is_utf8(request->job))
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "`job` must be UTF-8, of at most %d bytes", MAX_JOB);
    if (request->period_ms < MIN_PERIOD_MS || request->period_ms > MAX_PERIOD_MS)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "`period_ms` must be from 1 s to 24 h");
    return NULL;
}

static struct sonde_error *acquire(struct errand *errand, bool may_take)
{
    const Pb__AcquireLeaseRequest *request = (void *)errand->request;
    bool renewed;
    TRY(lease_file_acquire(errand->server->leases->place, &errand->caller, request, may_take, &renewed));
    Pb__AcquireLeaseResponse response = PB__ACQUIRE_LEASE_RESPONSE__INIT;
    response.renewed = renewed;
    return message_encode(&response.base, &errand->response);
}

static struct sonde_error *work_on_claim(struct errand *errand)
{
    return acquire(errand, true);
}

static struct sonde_error *work_on_renewal(struct errand *errand)
{
    return acquire(errand, false);
}

static void finish_renewal(struct errand *errand)
{
    leases_watch(errand->server->leases);
}

static void finish_claim(struct errand *errand)
{
    errand->server->leases->claims--;
    finish_renewal(errand);
}

struct sonde_error *acquire_lease(struct call *call, const void *argument)
{
    const Pb__AcquireLeaseRequest *request = argument;
    struct leases *leases = call->server->leases;
    TRY(check_request(call->caller, request));
    const struct session *other = find_other_job(&call->server->sessions, request->token);
    if (!other) {
        TRY(errand_begin(call, argument, work_on_claim, finish_claim));
        leases->claims++;
        return NULL;
    }
    AUTO_PB(Pb__StoredLease) stored = NULL;
    TRY(lease_file_read(leases->place, &stored));
    if (stored->lease)
        return errand_begin(call, argument, work_on_renewal, finish_renewal);
    return sonde_error_create(SONDE_FAILED_PRECONDITION, "the device is busy with session %" PRIu32 " of %s", other->id,
                              other->grant.name);
}

static struct sonde_error *work_on_release(struct errand *errand)
{
    const Pb__ReleaseLeaseRequest *request = (void *)errand->request;
    AUTO_PB(Pb__Lease) ended = NULL;
    TRY(lease_file_release(errand->server->leases->place, &errand->caller, request, &ended));
    if (ended && request->force)
        history_write(errand->server->store, errand->caller.name, "break lease", ended->holder, ended->job);
    Pb__ReleaseLeaseResponse response = PB__RELEASE_LEASE_RESPONSE__INIT;
    response.lease = ended;
    return message_encode(&response.base, &errand->response);
}

static void end_sessions_of_broken_lease(struct errand *errand)
{
    AUTO_PB(Pb__StoredLease) stored = NULL;
    AUTO(sonde_error) err = lease_file_read(errand->server->leases->place, &stored);
    struct session *session;
    LIST_FOREACH(session, &errand->server->sessions.all, link)
        if (!err && *stored->broken_token && strcmp(session->request->lease, stored->broken_token) == 0)
            session_doom(session, "an admin broke its lease", true);
}

struct sonde_error *release_lease(struct call *call, const void *argument)
{
    const Pb__ReleaseLeaseRequest *request = argument;
    if (request->force && call->caller->role != ROLE_ADMIN)
        return sonde_error_create(SONDE_PERMISSION_DENIED, "'%s' has the role %s, and only an admin can break a lease",
                                  call->caller->name, role_name(call->caller->role));
    return errand_begin(call, argument, work_on_release, request->force ? end_sessions_of_broken_lease : NULL);
}

struct sonde_error *get_lease(struct call *call, const void *request)
{
    AUTO_PB(Pb__StoredLease) stored = NULL;
    TRY(lease_file_read(call->server->leases->place, &stored));
    const struct session *other = stored->lease ? NULL : find_other_job(&call->server->sessions, NULL);
    Pb__GetLeaseResponse response = PB__GET_LEASE_RESPONSE__INIT;
    response.lease = stored->lease;
    response.busy_with = other ? (char *)other->grant.name : "";
    call_reply(call, &response.base);
    return NULL;
}
