#include "client/cli/signals.h"

#include <signal.h>

struct sonde_error *ending_signals_watch(struct ending_signals *signals, struct event_base *base,
                                         event_callback_fn callback, void *context)
{
    static const int numbers[COUNT_OF(signals->events)] = { SIGINT, SIGTERM, SIGHUP, SIGQUIT };
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        // nohup is to be respected.
        struct sigaction present;
        if (numbers[i] == SIGHUP && sigaction(SIGHUP, NULL, &present) == 0 && present.sa_handler == SIG_IGN)
            continue;
        if (!(signals->events[i] = evsignal_new(base, numbers[i], callback, context)))
            return sonde_error_no_memory();
        event_add(signals->events[i], NULL);
    }
    return NULL;
}

void ending_signals_deinit(struct ending_signals *signals)
{
    for (size_t i = 0; i < COUNT_OF(signals->events); i++)
        event_destroy(TAKE(signals->events[i]));
}
