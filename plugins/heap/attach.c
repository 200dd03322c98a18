#include "plugins/heap/attach.h"

#include <errno.h>

#include "common/clock.h"
#include "plugins/agent/hub.h"
#include "plugins/heap/preload/redirect.h"
#include "plugins/inject/inject.h"

#define MUSL_LIBRARY "libsonde-heap-musl.so"
#define PATIENCE_NS (3 * NS_PER_S)

static struct sonde_error *load(int proc_fd)
{
    AUTO_FREE char *library = NULL;
    AUTO_FREE char *musl_library = NULL;
    TRY(agent_library_find(HEAP_LIBRARY, &library));
    // Without it, musl's loader says what is wrong with the other.
    sonde_error_destroy(agent_library_find(MUSL_LIBRARY, &musl_library));
    return inject_library(&(struct injection){ proc_fd, library, musl_library, PATIENCE_NS });
}

struct sonde_error *heap_attach(const struct sonde_host *host, const struct sonde_target *target)
{
    if (!host->may_attach(host))
        return sonde_error_create(SONDE_PERMISSION_DENIED,
                                  "this client may not attach to process %d; start it with " HEAP_LIBRARY " in "
                                  "LD_PRELOAD, or set `plain_grpc { attach: true }` in the server's config",
                                  target->pid);
    TRY(sonde_error_wrap(load(target->proc_fd), "attach to process %d", target->pid));
    return heap_check_attached(target);
}

struct sonde_error *heap_check_attached(const struct sonde_target *target)
{
    int result = 0;
    // Where its memory is closed to us, the library was preloaded and has had nothing to redirect.
    sonde_error_destroy(inject_read_variable(target->proc_fd, HEAP_REDIRECT_RESULT, &result));
    if (!result)
        return NULL;
    errno = result;
    return sonde_error_hint(sonde_error_errno("redirect the allocator of process %d", target->pid),
                            "launch it under sonde instead");
}
