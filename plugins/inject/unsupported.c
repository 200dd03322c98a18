// For processors that have no machine_*.c.
#include "plugins/inject/inject.h"

struct sonde_error *inject_library(const struct injection *injection)
{
    return sonde_error_create(SONDE_FAILED_PRECONDITION, "attaching works on x86-64 and arm64 only");
}
