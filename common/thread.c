#include "common/thread.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>

struct sonde_error *thread_start(const char *name, void *(*run)(void *), void *argument, pthread_t *ret)
{
    sigset_t all, ours;
    sigfillset(&all);
    // A fault that is blocked kills at once, past any handler that would report it.
    static const int faults[] = { SIGSEGV, SIGBUS, SIGFPE, SIGILL };
    for (size_t i = 0; i < COUNT_OF(faults); i++)
        sigdelset(&all, faults[i]);
    pthread_sigmask(SIG_SETMASK, &all, &ours);
    int result = pthread_create(ret, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &ours, NULL);
    if (result != 0) {
        errno = result;
        return sonde_error_errno("start a thread for %s", name);
    }
    char short_name[16];
    snprintf(short_name, sizeof short_name, "%s", name);
    pthread_setname_np(*ret, short_name);
    return NULL;
}
