#pragma once

#include <pthread.h>

#include "common/error.h"

static inline void unlock_mutex(pthread_mutex_t **mutex)
{
    pthread_mutex_unlock(*mutex);
}

// Locks a mutex for the rest of the scope.
#define HOLD(mutex)                                                                                                    \
    __attribute__((cleanup(unlock_mutex), unused)) pthread_mutex_t *held_ = (pthread_mutex_lock(mutex), (mutex))

// Starts a joinable thread that takes no signals. `name` is cut to the kernel's 15 bytes.
struct sonde_error *thread_start(const char *name, void *(*run)(void *), void *argument, pthread_t *ret);
