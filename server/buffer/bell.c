#include "server/buffer/bell.h"

#include <sys/eventfd.h>

struct sonde_error *bell_init(struct bell *bell)
{
    atomic_init(&bell->armed, true);
    bell->fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    return bell->fd < 0 ? sonde_error_errno("create an eventfd") : NULL;
}

void bell_deinit(struct bell *bell)
{
    if (bell->fd > 0)
        close_fd(&bell->fd);
}

void bell_ring(struct bell *bell)
{
    if (atomic_exchange(&bell->armed, false))
        eventfd_write(bell->fd, 1);
}

void bell_quiet(struct bell *bell)
{
    eventfd_read(bell->fd, &(eventfd_t){ 0 });
}

void bell_arm(struct bell *bell)
{
    atomic_store(&bell->armed, true);
}
