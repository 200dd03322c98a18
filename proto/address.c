#include "proto/address.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "common/units.h"

struct sonde_error *host_port_parse(const char *text, uint16_t default_port, struct host_port *ret)
{
    const char *host = text, *host_end, *rest;
    if (*text == '[') {
        host_end = strchr(++host, ']');
        rest = host_end ? host_end + 1 : "]";
    } else {
        const char *colon = strchr(text, ':');
        host_end = rest = colon && !strchr(colon + 1, ':') ? colon : text + strlen(text);
    }
    if ((*rest && *rest != ':') || (size_t)(host_end - host) >= sizeof ret->host)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "'%s' is not an address; write HOST:PORT or [IPV6]:PORT",
                                  text);
    uint64_t port = default_port;
    if (*rest)
        TRY(sonde_error_wrap(units_parse_count(rest + 1, 0, UINT16_MAX, &port), "the port of %s", text));
    snprintf(ret->host, sizeof ret->host, "%.*s", (int)(host_end - host), host);
    ret->port = (uint16_t)port;
    return NULL;
}

bool socket_address_from_numeric(const struct host_port *where, struct socket_address *ret)
{
    struct sockaddr_in v4 = { .sin_family = AF_INET, .sin_port = htons(where->port) };
    struct sockaddr_in6 v6 = { .sin6_family = AF_INET6, .sin6_port = htons(where->port) };
    bool is_v4 = inet_pton(AF_INET, where->host, &v4.sin_addr) == 1;
    if (!is_v4 && inet_pton(AF_INET6, where->host, &v6.sin6_addr) != 1)
        return false;
    *ret = (struct socket_address){ .size = is_v4 ? sizeof v4 : sizeof v6 };
    memcpy(&ret->storage, is_v4 ? (void *)&v4 : (void *)&v6, ret->size);
    return true;
}

struct sonde_error *socket_address_from_path(const char *path, struct socket_address *ret)
{
    struct sockaddr_un local = { .sun_family = AF_UNIX };
    if (!*path || strlen(path) >= sizeof local.sun_path)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "a socket's path must have 1 to %zu bytes, unlike '%s'",
                                  sizeof local.sun_path - 1, path);
    memcpy(local.sun_path, path, strlen(path));
    *ret = (struct socket_address){ .size = sizeof local };
    memcpy(&ret->storage, &local, sizeof local);
    return NULL;
}

struct address_text socket_address_text(const struct socket_address *address)
{
    struct address_text out;
    char host[INET6_ADDRSTRLEN];
    if (address->any.sa_family == AF_INET) {
        const struct sockaddr_in *v4 = (const void *)&address->storage;
        snprintf(out.text, sizeof out.text, "%s:%u", inet_ntop(AF_INET, &v4->sin_addr, host, sizeof host),
                 ntohs(v4->sin_port));
    } else if (address->any.sa_family == AF_INET6) {
        const struct sockaddr_in6 *v6 = (const void *)&address->storage;
        snprintf(out.text, sizeof out.text, "[%s]:%u", inet_ntop(AF_INET6, &v6->sin6_addr, host, sizeof host),
                 ntohs(v6->sin6_port));
    } else {
        const struct sockaddr_un *local = (const void *)&address->storage;
        snprintf(out.text, sizeof out.text, "unix:%.*s", (int)sizeof local->sun_path, local->sun_path);
    }
    return out;
}

void socket_tune_tcp(int fd)
{
    static const struct {
        int level, name, value;
    } settings[] = {
        { IPPROTO_TCP, TCP_NODELAY, 1 },
        // Unsent data waits in the rings, where it does not delay a reply, and not in the kernel.
        { IPPROTO_TCP, TCP_NOTSENT_LOWAT, 128 * 1024 },
        // A peer that has vanished is noticed within a minute. One that merely stops reading is not thrown out.
        { SOL_SOCKET, SO_KEEPALIVE, 1 },
        { IPPROTO_TCP, TCP_KEEPIDLE, 30 },
        { IPPROTO_TCP, TCP_KEEPINTVL, 10 },
        { IPPROTO_TCP, TCP_KEEPCNT, 3 },
    };
    for (size_t i = 0; i < COUNT_OF(settings); i++)
        setsockopt(fd, settings[i].level, settings[i].name, &settings[i].value, sizeof(int));
}

static bool is_our_folder(const char *path, mode_t forbidden)
{
    struct stat status;
    return lstat(path, &status) == 0 && S_ISDIR(status.st_mode) && status.st_uid == geteuid() &&
           !(status.st_mode & forbidden);
}

struct sonde_error *user_runtime_dir(bool create, char **ret)
{
    // su and sudo can pass on another user's XDG_RUNTIME_DIR.
    const char *runtime = getenv("XDG_RUNTIME_DIR");
    // ssh may set none, and must find the server of a login that has.
    char usual[32];
    snprintf(usual, sizeof usual, "/run/user/%u", (unsigned)geteuid());
    if (!runtime || !is_our_folder(runtime, 0))
        runtime = usual;
    char *made;
    if ((is_our_folder(runtime, 0) ? asprintf(&made, "%s/sonde", runtime)
                                   : asprintf(&made, "/tmp/sonde-%u", (unsigned)geteuid())) < 0)
        return sonde_error_no_memory();
    AUTO_FREE char *path = made;
    if (create ? mkdir(path, 0700) < 0 && errno != EEXIST : access(path, F_OK) < 0)
        return sonde_error_errno("%s %s", create ? "create" : "find", path);
    if (!is_our_folder(path, 0077))
        return sonde_error_create(SONDE_PERMISSION_DENIED,
                                  "%s is not a folder of yours with mode 0700; remove it, or set XDG_RUNTIME_DIR",
                                  path);
    *ret = TAKE(path);
    return NULL;
}

struct sonde_error *default_socket_path(bool create, char **ret)
{
    AUTO_FREE char *dir = NULL;
    if (geteuid() != 0)
        TRY(user_runtime_dir(create, &dir));
    else if (create && mkdir(SYSTEM_SOCKET_DIR, 0755) < 0 && errno != EEXIST)
        return sonde_error_errno("create " SYSTEM_SOCKET_DIR);
    return asprintf(ret, "%s/" SOCKET_NAME, dir ? dir : SYSTEM_SOCKET_DIR) < 0 ? sonde_error_no_memory() : NULL;
}
