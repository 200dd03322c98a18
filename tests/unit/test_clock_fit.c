#include <math.h>

#include "client/lib/clock_fit.h"
#include "common/clock.h"
#include "common/hash.h"
#include "tests/unit/unit.h"

#define HOST_START UINT64_C(1800000000000000000)
#define DEVICE_START (5 * NS_PER_S)

struct scene {
    double drift, later_drift; // The second holds from half time.
    uint64_t seconds, there, back, jitter;
};

static uint64_t host_at(const struct scene *scene, uint64_t since)
{
    uint64_t early = MIN(since, scene->seconds * NS_PER_S / 2);
    return HOST_START + since +
           (uint64_t)(int64_t)((double)early * scene->drift + (double)(since - early) * scene->later_drift);
}

// Checks that the uncertainty holds throughout.
static struct sonde_clock_estimate play(struct scene scene)
{
    struct clock_fit fit = { 0 };
    for (uint64_t since = 0; since <= scene.seconds * NS_PER_S; since += NS_PER_S / 2) {
        uint64_t host = host_at(&scene, since);
        clock_fit_add(&fit,
                      (struct round_trip){ host - scene.there - hash_u64(since) % scene.jitter, DEVICE_START + since,
                                           host + scene.back + hash_u64(~since) % scene.jitter });
    }
    struct sonde_clock_estimate estimate = clock_fit_solve(&fit);
    for (uint64_t since = 0; since <= scene.seconds * NS_PER_S; since += NS_PER_S) {
        double away = (double)(int64_t)(DEVICE_START + since - estimate.device_ns);
        double error = (double)(int64_t)(estimate.host_ns - host_at(&scene, since)) +
                       away * (1 + (double)estimate.drift_ppb / 1e9);
        assert_true(fabs(error) <= (double)estimate.uncertainty_ns);
    }
    return estimate;
}

static void one_round_trip_gives_its_middle(void **state)
{
    struct sonde_clock_estimate estimate = play((struct scene){ .there = 100, .back = 300, .jitter = 1 });
    assert_int_equal(estimate.host_ns, HOST_START + 100);
    assert_int_equal(estimate.drift_ppb, 0);
    assert_in_range(estimate.uncertainty_ns, 200, 201);
}

static void drift_is_found_through_an_hour_of_jitter(void **state)
{
    struct sonde_clock_estimate estimate = play((struct scene){ -40e-6, -40e-6, 3600, 100000, 100000, 2000000 });
    assert_true((uint64_t)llabs(estimate.drift_ppb + 40000) <= estimate.drift_uncertainty_ppb);
    assert_in_range(estimate.drift_uncertainty_ppb, 1, 500);
    assert_in_range(estimate.uncertainty_ns, 100000, 500000);
}

static void a_lopsided_link_is_within_the_uncertainty(void **state)
{
    assert_true(play((struct scene){ 20e-6, 20e-6, 60, 10000, 8000000, 50000 }).uncertainty_ns > 3900000);
}

static void a_drift_that_changes_widens_the_uncertainty(void **state)
{
    assert_true(play((struct scene){ 30e-6, -30e-6, 600, 50000, 50000, 10000 }).uncertainty_ns > 4000000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_round_trip_gives_its_middle),
        cmocka_unit_test(drift_is_found_through_an_hour_of_jitter),
        cmocka_unit_test(a_lopsided_link_is_within_the_uncertainty),
        cmocka_unit_test(a_drift_that_changes_widens_the_uncertainty),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
