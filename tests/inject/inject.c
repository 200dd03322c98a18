// usage: inject PID LIBRARY PATIENCE_MS    The injector alone, for tests.
#include "plugins/inject/inject.h"

#include <fcntl.h>
#include <stdio.h>

#include "common/clock.h"

int main(int argc, char **argv)
{
    if (argc != 4)
        return 2;
    char folder[64];
    snprintf(folder, sizeof folder, "/proc/%s", argv[1]);
    AUTO_FD proc_fd = open(folder, O_RDONLY | O_DIRECTORY);
    AUTO(sonde_error) err = inject_library(&(struct injection){
        .proc_fd = proc_fd, .library = argv[2], .patience_ns = strtoull(argv[3], NULL, 10) * NS_PER_MS });
    if (err)
        fprintf(stderr, "%s\n", err->message);
    return err != NULL;
}
