#include "server/lease/file.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>

#include "common/clock.h"
#include "common/file.h"
#include "common/log.h"
#include "common/units.h"
#include "proto/message.h"
#include "server/state_file.h"

#define LEASE_FILE "lease"

// Sets `is_stale` if the file no longer says what holds.
static struct sonde_error *load(struct lease_place place, Pb__StoredLease **ret, bool *is_stale)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/" LEASE_FILE, place.dir);
    SCOPED(buf) contents = { 0 };
    AUTO(sonde_error) err = file_read(AT_FDCWD, path, 64 * KIB, &contents);
    // A server can stream without a usable state folder, and nobody can have leased it then.
    if (err && err->errno_value != ENOENT && err->errno_value != ENOTDIR && err->errno_value != EACCES)
        return TAKE(err);
    AUTO(sonde_error) damage = message_unpack(&pb__stored_lease__descriptor, buf_bytes(&contents), ret);
    *is_stale = damage != NULL;
    if (damage) {
        log_warning("%s is damaged, and counts as no lease", path);
        return message_unpack(&pb__stored_lease__descriptor, (struct bytes){ 0 }, ret);
    }
    Pb__StoredLease *stored = *ret;
    if (!stored->lease)
        return NULL;
    uint64_t now = clock_boottime(), period = stored->lease->period_ms * NS_PER_MS;
    if (strcmp(stored->boot_id, place.boot_id) != 0 || stored->deadline > now + period) {
        stored->deadline = now + period;
        *is_stale = true;
    }
    if (stored->deadline > now) {
        stored->lease->remaining_ms = (uint32_t)((stored->deadline - now + NS_PER_MS - 1) / NS_PER_MS);
    } else {
        message_destroy(TAKE(stored->lease));
        *is_stale = true;
    }
    return NULL;
}

static struct sonde_error *save(struct lease_place place, const struct state_lock *lock, Pb__StoredLease stored)
{
    stored.boot_id = place.boot_id;
    SCOPED(buf) contents = { 0 };
    message_pack(&stored.base, &contents);
    return state_file_replace(lock, LEASE_FILE, &contents);
}

struct sonde_error *lease_file_read(struct lease_place place, Pb__StoredLease **ret)
{
    return load(place, ret, &(bool){ false });
}

struct sonde_error *lease_refusal(const Pb__Lease *lease)
{
    return sonde_error_create(SONDE_FAILED_PRECONDITION,
                              "the device is leased to %s%s%s; wait for it with 'sonde farm lease --wait', or have an "
                              "admin run 'sonde farm release'",
                              lease->holder, *lease->job ? " for " : "", lease->job);
}

struct sonde_error *lease_file_acquire(struct lease_place place, const struct grant *caller,
                                       const Pb__AcquireLeaseRequest *request, bool may_take, bool *ret_renewed)
{
    SCOPED(state_lock) lock = STATE_LOCK_INIT;
    AUTO_PB(Pb__StoredLease) stored = NULL;
    TRY(state_lock_take(&lock, place.dir));
    TRY(lease_file_read(place, &stored));
    if (strcmp(stored->broken_token, request->token) == 0)
        return sonde_error_create(SONDE_FAILED_PRECONDITION, "%s has broken the lease", stored->broken_by);
    if (stored->lease && strcmp(stored->token, request->token) != 0)
        return lease_refusal(stored->lease);
    if (!stored->lease && !may_take)
        return sonde_error_create(SONDE_FAILED_PRECONDITION, "the lease has run out, and the device is in use");
    Pb__Lease lease = PB__LEASE__INIT;
    lease.holder = (char *)caller->name;
    lease.job = request->job;
    lease.period_ms = request->period_ms;
    Pb__StoredLease changed = *stored;
    changed.lease = &lease;
    changed.token = request->token;
    changed.deadline = clock_boottime() + request->period_ms * NS_PER_MS;
    *ret_renewed = stored->lease != NULL;
    return save(place, &lock, changed);
}

struct sonde_error *lease_file_release(struct lease_place place, const struct grant *caller,
                                       const Pb__ReleaseLeaseRequest *request, Pb__Lease **ret)
{
    SCOPED(state_lock) lock = STATE_LOCK_INIT;
    AUTO_PB(Pb__StoredLease) stored = NULL;
    TRY(state_lock_take(&lock, place.dir));
    TRY(lease_file_read(place, &stored));
    *ret = NULL;
    if (!stored->lease || (!request->force && strcmp(stored->token, request->token) != 0))
        return NULL;
    Pb__StoredLease changed = PB__STORED_LEASE__INIT;
    changed.broken_token = request->force ? stored->token : stored->broken_token;
    changed.broken_by = request->force ? (char *)caller->name : stored->broken_by;
    TRY(save(place, &lock, changed));
    *ret = TAKE(stored->lease);
    return NULL;
}

struct sonde_error *lease_file_settle(struct lease_place place, uint64_t *ret_remaining)
{
    SCOPED(state_lock) lock = STATE_LOCK_INIT;
    AUTO_PB(Pb__StoredLease) stored = NULL;
    bool is_stale;
    // A first look without the lock, which would make a state folder for every private server.
    TRY(load(place, &stored, &is_stale));
    if (is_stale) {
        message_destroy(TAKE(stored));
        TRY(state_lock_take(&lock, place.dir));
        TRY(lease_file_read(place, &stored));
        TRY(save(place, &lock, *stored));
    }
    *ret_remaining = stored->lease ? stored->lease->remaining_ms * NS_PER_MS : 0;
    return NULL;
}
