// Gives a device an identity over ssh, and starts its server. The device makes its key, which never leaves it.
#ifndef SONDE_ENROLL_H
#define SONDE_ENROLL_H

#include <sonde/base.h>

struct sonde_enroll_options {
    size_t size;
    const char *name;      // For its certificate.
    const char *via;       // ssh://[USER@]HOST[:PORT]
    const char *authority; // A folder from sonde_authority_create().
    const char *bundle;    // A file to install first, or NULL.
    const char *folder;    // On the device. The default is /opt/sonde for root, and ~/sonde for others.
    const char *listen;    // [HOST]:PORT, for the server's config. The default is what that says, or else :50051.
};

// Looks at no file and no device.
SONDE_FALLIBLE struct sonde_error *sonde_enroll_check(const struct sonde_enroll_options *options);

// Blocks, and lets ssh use the terminal. Gives the HOST:PORT at which the server should now answer; free() it.
SONDE_FALLIBLE struct sonde_error *sonde_enroll(const struct sonde_enroll_options *options, char **ret_address);

#endif
