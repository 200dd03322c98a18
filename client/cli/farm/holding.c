// No job ever waits for a device while it holds another, so no two can wait for each other.
#include "client/cli/farm/holding.h"

#include "common/log.h"
#include "common/random.h"
#include "common/units.h"

#define STRAGGLER_GRACE (300 * NS_PER_MS)
#define FIRST_PAUSE (200 * NS_PER_MS)
#define LONGEST_PAUSE (3 * NS_PER_S)
#define RETRY_PAUSE NS_PER_S

enum {
    RENEWALS_PER_PERIOD = 4,
    RELEASE_RETRIES = 2, // After a reboot, one call finds the link dead and the next finds the server new.
    OBSTACLES_SHOWN = 20
};

static size_t count(const struct holding *holding, unsigned state)
{
    size_t found = 0;
    VEC_EACH(claim, &holding->claims)
        found += claim->state == state;
    return found;
}

// Consumes `err`.
static void set_obstacle(struct claim *claim, struct sonde_error *err)
{
    enum sonde_code code = err->code;
    bool lasts = code == SONDE_PERMISSION_DENIED || code == SONDE_UNAUTHENTICATED || code == SONDE_UNIMPLEMENTED ||
                 code == SONDE_INVALID_ARGUMENT || claim->member->unusable;
    claim->state = lasts ? CLAIM_HOPELESS : CLAIM_OUT_OF_REACH;
    sonde_error_destroy(claim->obstacle);
    claim->obstacle = err;
}

static bool looks_free(const struct claim *claim)
{
    const Pb__GetLeaseResponse *response = claim->state == CLAIM_ASKED ? claim->member->response : NULL;
    return response && !response->lease && !*response->busy_with;
}

// A dead device must not hold up a job that can do without it.
static void stop_if_enough(evutil_socket_t fd, short what, void *argument)
{
    const struct holding *holding = argument;
    size_t free_count = 0;
    VEC_EACH(claim, &holding->claims)
        free_count += looks_free(claim);
    if (free_count >= holding->wanted)
        event_base_loopbreak(holding->fleet->base);
}

static struct sonde_error *why_not_free(struct member *member)
{
    const Pb__GetLeaseResponse *response = member->response;
    if (member->error)
        return TAKE(member->error);
    if (response->lease)
        return sonde_error_create(SONDE_FAILED_PRECONDITION, "leased to %s for %s", response->lease->holder,
                                  response->lease->job);
    return sonde_error_create(SONDE_FAILED_PRECONDITION, "busy with a session of %s", response->busy_with);
}

static void survey(struct holding *holding)
{
    Pb__GetLeaseRequest request = PB__GET_LEASE_REQUEST__INIT;
    VEC_EACH(claim, &holding->claims) {
        if (claim->state == CLAIM_HOPELESS)
            continue;
        member_await_turn(claim->member);
        claim->state = CLAIM_ASKED;
        member_call(claim->member, "GetLease", &request.base, &pb__get_lease_response__descriptor);
    }
    AUTO(event) grace = event_new(holding->fleet->base, -1, EV_PERSIST, stop_if_enough, holding);
    if (grace)
        timer_set(grace, STRAGGLER_GRACE);
    fleet_wait(holding->fleet);
    VEC_EACH(claim, &holding->claims) {
        if (looks_free(claim))
            claim->state = CLAIM_FREE;
        else if (claim->state == CLAIM_ASKED)
            set_obstacle(claim, why_not_free(claim->member));
    }
}

static void ask(struct holding *holding, struct claim *claim)
{
    member_call(claim->member, "AcquireLease", &holding->request.base, &pb__acquire_lease_response__descriptor);
    claim->renewal_due = clock_boottime() + holding->request.period_ms * NS_PER_MS / RENEWALS_PER_PERIOD;
}

// Where another job has been quicker, the next free device stands in.
static void take_free_ones(struct holding *holding)
{
    size_t missing;
    while ((missing = holding->wanted - count(holding, CLAIM_HELD)) && missing <= count(holding, CLAIM_FREE) &&
           !holding->interrupted) {
        VEC_EACH(claim, &holding->claims) {
            if (claim->state != CLAIM_FREE || !missing)
                continue;
            missing--;
            claim->state = CLAIM_ASKED;
            ask(holding, claim);
        }
        fleet_wait(holding->fleet);
        VEC_EACH(claim, &holding->claims) {
            // An interrupted call may have had its effect.
            if (claim->state == CLAIM_ASKED && claim->member->error && !holding->interrupted)
                set_obstacle(claim, TAKE(claim->member->error));
            else if (claim->state == CLAIM_ASKED)
                claim->state = CLAIM_HELD;
        }
    }
}

static void give_back(struct holding *holding)
{
    Pb__ReleaseLeaseRequest request = PB__RELEASE_LEASE_REQUEST__INIT;
    request.token = holding->request.token;
    for (int tries_left = RELEASE_RETRIES; count(holding, CLAIM_HELD); tries_left--) {
        fleet_wait(holding->fleet); // For renewals that are under way.
        VEC_EACH(claim, &holding->claims)
            if (claim->state == CLAIM_HELD)
                member_call(claim->member, "ReleaseLease", &request.base, &pb__release_lease_response__descriptor);
        fleet_wait(holding->fleet);
        VEC_EACH(claim, &holding->claims) {
            const struct sonde_error *err = claim->member->error;
            if (claim->state != CLAIM_HELD ||
                (err && tries_left && (err->code == SONDE_UNAVAILABLE || err->code == SONDE_ABORTED)))
                continue;
            if (err)
                log_warning("%s stays leased for up to %s: %s", claim->member->entry->name,
                            units_duration(holding->request.period_ms * NS_PER_MS).text, err->message);
            const Pb__ReleaseLeaseResponse *response = claim->member->response;
            if (response && !response->lease && !holding->interrupted && tries_left == RELEASE_RETRIES)
                log_warning("the lease of %s had been broken, or had run out", claim->member->entry->name);
            claim->state = CLAIM_FREE;
        }
    }
}

static void show_obstacles(const struct holding *holding)
{
    size_t shown = 0;
    VEC_EACH(claim, &holding->claims)
        if (claim->state != CLAIM_FREE && claim->obstacle && ++shown <= OBSTACLES_SHOWN)
            log_info("%s: %s", claim->member->entry->name, claim->obstacle->message);
    if (shown > OBSTACLES_SHOWN)
        log_info("and %zu more; 'sonde farm status' shows them", shown - OBSTACLES_SHOWN);
}

static void on_pause_over(evutil_socket_t fd, short what, void *base)
{
    event_base_loopbreak(base);
}

static void pause_for(struct event_base *base, uint64_t duration)
{
    AUTO(event) timer = evtimer_new(base, on_pause_over, base);
    if (timer) {
        timer_set(timer, duration);
        event_base_dispatch(base);
    }
}

struct sonde_error *holding_acquire(struct holding *holding, uint64_t patience)
{
    VEC_EACH(member, &holding->fleet->members)
        if (!vec_push(&holding->claims, (struct claim){ .member = member }))
            return sonde_error_no_memory();
    uint64_t start = clock_boottime();
    for (uint64_t pause = FIRST_PAUSE; !holding->interrupted; pause = MIN(pause * 3 / 2, LONGEST_PAUSE)) {
        survey(holding);
        take_free_ones(holding);
        if (holding->interrupted)
            break;
        if (count(holding, CLAIM_HELD) == holding->wanted)
            return NULL;
        give_back(holding);
        uint64_t waited = clock_boottime() - start;
        bool is_hopeless = holding->claims.count - count(holding, CLAIM_HOPELESS) < holding->wanted;
        if (pause == FIRST_PAUSE || is_hopeless || waited >= patience)
            show_obstacles(holding);
        if (is_hopeless || waited >= patience)
            return sonde_error_create(SONDE_UNAVAILABLE, "the job needs %zu device%s, and can have %zu%s",
                                      holding->wanted, holding->wanted == 1 ? "" : "s", count(holding, CLAIM_FREE),
                                      is_hopeless || patience ? "" : "; --wait 10m waits for more");
        if (pause == FIRST_PAUSE)
            log_info("waiting for up to %s", units_duration(patience).text);
        // At random, so that two jobs that have got in each other's way do not do so again.
        if (!holding->interrupted)
            pause_for(holding->fleet->base, MIN(random_token() % pause, patience - waited));
    }
    return sonde_error_create(SONDE_CANCELLED, "interrupted");
}

static struct sonde_error *finish_renewal(struct claim *claim)
{
    struct member *member = claim->member;
    const char *name = member->entry->name;
    const Pb__AcquireLeaseResponse *response = member->response;
    claim->is_renewing = false;
    if (response && !response->renewed)
        log_warning("the lease of %s had run out, and is taken again; another job may have used it meanwhile", name);
    else if (response && claim->is_failing)
        log_info("%s is back, and still leased", name);
    enum sonde_code code = member->error ? member->error->code : SONDE_OK;
    if (code == SONDE_FAILED_PRECONDITION || code == SONDE_UNAUTHENTICATED) {
        claim->state = CLAIM_OUT_OF_REACH;
        return sonde_error_wrap(TAKE(member->error), "lost %s", name);
    }
    // It may be rebooting, and has the lease on its disk.
    if (member->error && !claim->is_failing)
        log_warning("cannot renew the lease of %s, and will keep trying: %s", name, member->error->message);
    if ((claim->is_failing = member->error != NULL))
        claim->renewal_due = MIN(claim->renewal_due, clock_boottime() + RETRY_PAUSE);
    return NULL;
}

struct sonde_error *holding_renew(struct holding *holding)
{
    VEC_EACH(claim, &holding->claims) {
        if (claim->state != CLAIM_HELD || claim->member->awaited)
            continue;
        if (claim->is_renewing)
            TRY(finish_renewal(claim));
        if ((claim->is_renewing = clock_boottime() >= claim->renewal_due))
            ask(holding, claim);
    }
    return NULL;
}

void holding_deinit(struct holding *holding)
{
    give_back(holding);
    VEC_EACH(claim, &holding->claims)
        sonde_error_destroy(claim->obstacle);
    vec_deinit(&holding->claims);
}
