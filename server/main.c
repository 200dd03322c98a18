// sonded: the device side of Sonde.
#include <fcntl.h>
#ifdef __GLIBC__
#include <nss.h>
#endif

#include "certs/credential.h"
#include "common/file.h"
#include "common/log.h"
#include "server/memory.h"
#include "server/relay.h"
#include "server/server.h"

enum {
    EXIT_USAGE = 2
};

static int fail(struct sonde_error *err, int status)
{
    log_error("%s", err->message);
    sonde_error_destroy(err);
    return status;
}

// A socket that got the number 2 would receive our log.
static void occupy_standard_fds(void)
{
    int fd;
    while ((fd = open("/dev/null", O_RDWR)) >= 0 && fd <= STDERR_FILENO)
        ;
    close_fd(&fd);
}

// A static glibc would load the device's name service modules, which belong to another glibc and may crash it.
static void take_users_from_files(void)
{
#if defined(SONDE_STATIC_SERVER) && defined(__GLIBC__)
    __nss_configure_lookup("passwd", "files");
    __nss_configure_lookup("group", "files");
    __nss_configure_lookup("initgroups", "files");
#endif
}

static struct sonde_error *make_key(const char *path)
{
    SCOPED(credential) identity = { 0 };
    SCOPED(buf) public_key = { 0 };
    TRY(credential_make_key(&identity, &public_key));
    if (access(path, F_OK) == 0)
        return sonde_error_create(SONDE_ALREADY_EXISTS, "%s exists, and a key is never replaced", path);
    TRY(file_replace(AT_FDCWD, path, identity.key.data, identity.key.size, 0600));
    return file_write_all(STDOUT_FILENO, public_key.data, public_key.size) ? NULL : sonde_error_errno("print the key");
}

int main(int argc, char **argv)
{
    memory_tune();
    take_users_from_files();
    occupy_standard_fds();
    log_init("sonded", LOG_LEVEL_INFO);
    SCOPED(settings) settings = { 0 };
    struct sonde_error *err = settings_load(argc, argv, &settings);
    if (err)
        return fail(err, EXIT_USAGE);
    if (settings.new_key)
        return (err = make_key(settings.new_key)) ? fail(err, EXIT_FAILURE) : EXIT_SUCCESS;
    // There, stderr is the user's terminal, and the client reports what goes wrong.
    if (settings.stdio)
        log_init("sonded", LOG_LEVEL_ERROR);
    int running_server = settings.stdio && !settings.no_relay ? relay_connect(&settings) : -1;
    if (running_server >= 0)
        return (err = relay_run(running_server)) ? fail(err, EXIT_FAILURE) : EXIT_SUCCESS;
    AUTO(server) server = NULL;
    if ((err = server_create(&settings, &server)))
        return fail(err, EXIT_FAILURE);
    server_run(server);
    return EXIT_SUCCESS;
}
