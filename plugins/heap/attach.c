#include "plugins/heap/attach.h"

#include <errno.h>
#include <string.h>

#include "common/clock.h"
#include "plugins/heap/preload/redirect.h"
#include "plugins/inject/inject.h"

#define PATIENCE_NS (3 * NS_PER_S)

static struct sonde_error *load_and_check(int proc_fd, const char *library, bool has_library)
{
    if (!has_library)
        TRY(inject_library(&(struct injection){ proc_fd, library, .patience_ns = PATIENCE_NS }));
    int result = 0;
    AUTO(sonde_error) err = inject_read_variable(proc_fd, HEAP_REDIRECT_RESULT, &result);
    // A preloaded library needs no access to the process's memory.
    if (err)
        return has_library ? NULL : TAKE(err);
    errno = result;
    return result ? sonde_error_hint(sonde_error_errno("redirect its allocator"), "launch it under sonde instead")
                  : NULL;
}

struct sonde_error *heap_attach(const struct sonde_host *host, const struct sonde_target *target, const char *library,
                                bool has_library, struct heap_attachment **ret)
{
    *ret = NULL;
    return sonde_error_wrap(load_and_check(target->proc_fd, library, has_library), "attach to process %d", target->pid);
}

void heap_detach(struct heap_attachment *attachment)
{
}
