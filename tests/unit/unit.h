// cmocka, and assertions about errors.
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "common/error.h"

// qemu-user has no perf events, no sock_diag and no vDSO, and shows its own process in /proc.
#define skip_under_qemu_user()                                                                                         \
    do {                                                                                                               \
        if (strstr(getenv("MESON_EXE_WRAPPER") ?: "", "qemu")) {                                                       \
            print_message("needs a real kernel, not qemu-user\n");                                                     \
            skip();                                                                                                    \
        }                                                                                                              \
    } while (0)

#define assert_ok(call)                                                                                                \
    do {                                                                                                               \
        struct sonde_error *err_ = (call);                                                                             \
        if (err_)                                                                                                      \
            fail_msg("%s", err_->message);                                                                             \
    } while (0)

// The call must fail with a message that contains `part`.
#define assert_fails(call, part)                                                                                       \
    do {                                                                                                               \
        struct sonde_error *err_ = (call);                                                                             \
        if (!err_ || !strstr(err_->message, part))                                                                     \
            fail_msg("wanted an error with '%s', got: %s", part, err_ ? err_->message : "success");                    \
        sonde_error_destroy(err_);                                                                                     \
    } while (0)
