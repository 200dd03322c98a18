#pragma once

#include <errno.h>

#include "common/error.h"

// Whether memory or descriptors had run out, which says nothing about what was being worked on. Accepts NULL.
static inline bool error_is_shortage(const struct sonde_error *err)
{
    return err && (err->errno_value == ENOMEM || err->errno_value == EMFILE || err->errno_value == ENFILE);
}
