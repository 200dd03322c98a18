#include "server/notify.h"

#include <sys/socket.h>
#include <sys/un.h>

#include "common/error.h"
#include "common/log.h"

void notify_ready(void)
{
    static const char message[] = "READY=1";
    const char *path = getenv("NOTIFY_SOCKET");
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    size_t size = path ? strlen(path) : 0;
    if (!size || size > sizeof address.sun_path)
        return;
    memcpy(address.sun_path, path, size);
    if (*path == '@') // An abstract name.
        *address.sun_path = '\0';
    AUTO_FD fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (sendto(fd, message, sizeof message - 1, MSG_NOSIGNAL, (struct sockaddr *)&address,
               (socklen_t)(offsetof(struct sockaddr_un, sun_path) + size)) < 0)
        log_and_drop(sonde_error_errno("notify systemd at %s", path));
}
