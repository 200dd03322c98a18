#include "client/cli/signals.h"

// Those that are watched, and then those that are ignored.
static const int numbers[] = { SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGPIPE, SIGXFSZ };

struct sonde_error *ending_signals_watch(struct ending_signals *signals, struct event_base *base,
                                         event_callback_fn callback, void *context)
{
    sigemptyset(&signals->were_ignored);
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        struct sigaction before;
        if (sigaction(numbers[i], NULL, &before) == 0 && before.sa_handler == SIG_IGN)
            sigaddset(&signals->were_ignored, numbers[i]);
        // nohup is to be respected.
        if (i >= COUNT_OF(signals->events) || (numbers[i] == SIGHUP && sigismember(&signals->were_ignored, SIGHUP)))
            signal(numbers[i], SIG_IGN);
        else if ((signals->events[i] = evsignal_new(base, numbers[i], callback, context)))
            event_add(signals->events[i], NULL);
        else
            return sonde_error_no_memory();
    }
    return NULL;
}

void ending_signals_restore(const struct ending_signals *signals)
{
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        signal(numbers[i], sigismember(&signals->were_ignored, numbers[i]) ? SIG_IGN : SIG_DFL);
}

void ending_signals_deinit(struct ending_signals *signals)
{
    for (size_t i = 0; i < COUNT_OF(signals->events); i++)
        event_destroy(TAKE(signals->events[i]));
}
