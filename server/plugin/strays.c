#include "server/plugin/strays.h"

#include "server/plugin/source_internal.h"

enum {
    MAX_STRAYS = 32
};

// Not the server's, which they may outlive.
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, source) strays;

void strays_add(struct source *source)
{
    HOLD(&lock);
    LIST_INSERT_HEAD(&strays, source, link_in_strays);
}

void strays_remove(struct source *source)
{
    HOLD(&lock);
    LIST_REMOVE(source, link_in_strays);
}

struct sonde_error *strays_check_room(const struct source *source)
{
    HOLD(&lock);
    unsigned count = 0;
    const struct source *stray;
    // Probes count apart: a viewer can abandon them at will, and must not keep sessions from starting.
    LIST_FOREACH(stray, &strays, link_in_strays)
        count += stray->plugin.name == source->plugin.name && !stray->config == !source->config;
    if (count < MAX_STRAYS)
        return NULL;
    return sonde_error_create(SONDE_RESOURCE_EXHAUSTED,
                              "%u of its threads hang and were abandoned, so it starts no more; mend what they wait "
                              "for, or restart sonded",
                              count);
}
