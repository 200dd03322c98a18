#pragma once

#include <errno.h>

#include "common/error.h"

// Whether memory or descriptors had run out, which says nothing about what was being worked on.
static inline bool errno_is_shortage(int value)
{
    return value == ENOMEM || value == EMFILE || value == ENFILE;
}

// Accepts NULL.
static inline bool error_is_shortage(const struct sonde_error *err)
{
    return err && errno_is_shortage(err->errno_value);
}
