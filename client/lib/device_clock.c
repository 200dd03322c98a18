#include "client/lib/device_clock.h"

#include "client/lib/client.h"
#include "common/clock.h"

// The tightest of a few tries, because we may be preempted between two readings.
static uint64_t read_epoch(void)
{
    uint64_t epoch = 0, tightest = UINT64_MAX;
    for (int i = 0; i < 3; i++) {
        uint64_t before = clock_boottime(), realtime = clock_read(CLOCK_REALTIME), took = clock_boottime() - before;
        epoch = took < tightest ? realtime - before - took / 2 : epoch;
        tightest = MIN(tightest, took);
    }
    return epoch;
}

static uint64_t host_time(const struct device_clock *clock)
{
    return clock_boottime() + clock->epoch;
}

void device_clock_init(struct device_clock *clock, struct sonde_client *client, device_clock_callback *measured,
                       void *context)
{
    *clock = (struct device_clock){ .client = client, .measured = measured, .context = context, .epoch = read_epoch() };
}

void device_clock_cancel(struct device_clock *clock)
{
    sonde_client_cancel(clock->client, clock);
    clock->rounds = 0;
}

static void on_described(void *argument, struct sonde_bytes body, bool end, struct sonde_error *err)
{
    struct device_clock *clock = argument;
    uint64_t answered = host_time(clock);
    unsigned rest = clock->rounds - 1;
    device_clock_cancel(clock);
    AUTO_PB(Pb__DescribeDeviceResponse) response = NULL;
    err = err ? err : message_unpack(&pb__describe_device_response__descriptor, bytes_of_public(body), &response);
    if (!err && response->clocks)
        clock_fit_add(&clock->fit, (struct round_trip){ clock->asked, response->clocks->boottime, answered });
    if (!err && rest && !(err = device_clock_measure(clock, rest)))
        return;
    if (!err && clock->fit.seen)
        clock->estimate = clock_fit_solve(&clock->fit);
    clock->measured(clock->context, err);
}

struct sonde_error *device_clock_measure(struct device_clock *clock, unsigned rounds)
{
    if (!clock->rounds) {
        Pb__DescribeDeviceRequest request = PB__DESCRIBE_DEVICE_REQUEST__INIT;
        clock->asked = host_time(clock);
        TRY(client_call(clock->client, "DescribeDevice", &request.base, on_described, clock));
    }
    clock->rounds = rounds;
    return NULL;
}

// An estimate bounds the clock just as a round trip does.
struct sonde_error *device_clock_recall(struct device_clock *clock, struct bytes estimate)
{
    AUTO_PB(Pb__ClockEstimate) old = NULL;
    TRY(message_unpack(&pb__clock_estimate__descriptor, estimate, &old));
    clock_fit_add(&clock->fit, (struct round_trip){ old->host_ns - old->uncertainty_ns, old->device_ns,
                                                    old->host_ns + old->uncertainty_ns });
    return NULL;
}

const struct sonde_clock_estimate *device_clock_estimate(const struct device_clock *clock)
{
    return clock->estimate.round_trips ? &clock->estimate : NULL;
}

bool device_clock_time_since(const struct device_clock *clock, uint64_t boottime, uint64_t *ret)
{
    if (!clock->estimate.round_trips)
        return false;
    int64_t since = (int64_t)(host_time(clock) - clock->estimate.host_ns + clock->estimate.device_ns - boottime);
    *ret = (uint64_t)MAX(since, 0);
    return true;
}
