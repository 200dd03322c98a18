// --http and its kin: network-profiler.
#include "client/cli/record/sources.h"
#include "common/clock.h"
#include "proto/network_profiler.pb-c.h"

enum {
    HTTP,
    QUERY,
    CREDENTIALS,
    BODIES,
    OPTION_COUNT,
};

static struct sonde_error *take_option(void *state, int option, const char *value)
{
    ((bool *)state)[option] = true;
    return NULL;
}

static struct sonde_error *add_plugins(void *state, struct plan *plan)
{
    const bool *given = state;
    if (!plan_has_target(plan))
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "--http needs --pid, --process or a command");
    Pb__NetworkProfilerConfig config = PB__NETWORK_PROFILER_CONFIG__INIT;
    config.block = true;
    config.query_values = given[QUERY];
    config.credentials = given[CREDENTIALS];
    config.bodies = given[BODIES];
    // Those of a command such as curl hold the same secrets.
    plan->target.hide_arguments |= !(config.query_values && config.credentials && config.bodies);
    return plan_add_plugin(plan, "network-profiler", NS_PER_S, &config.base);
}

const struct source_family http_family = {
    .help = "  --http                the target's HTTP requests, from libcurl and SONDE_HTTP, without their secrets\n"
            "  --http-query          also the values in URLs' queries\n"
            "  --http-credentials    also the users and passwords in URLs\n"
            "  --http-bodies         also the first 4 KiB of each body\n",
    .options =
        (const struct option[]){
            { "http", no_argument, NULL, HTTP },
            { "http-query", no_argument, NULL, QUERY },
            { "http-credentials", no_argument, NULL, CREDENTIALS },
            { "http-bodies", no_argument, NULL, BODIES },
            { 0 },
        },
    .state_size = sizeof(bool[OPTION_COUNT]),
    .take_option = take_option,
    .add_plugins = add_plugins,
};
