// An error is a value that explains itself: a function returns NULL, or an error that its caller then owns.
#pragma once

#include "common/base.h"
#include "common/include/sonde/base.h" // Errors are part of libsonde's public interface.

DEFINE_AUTO(sonde_error)

// Returns from the calling function if `call` gives an error.
#define TRY(call)                                                                                                      \
    do {                                                                                                               \
        struct sonde_error *try_err_ = (call);                                                                         \
        if (try_err_)                                                                                                  \
            return try_err_;                                                                                           \
    } while (0)
