// Who a client is, and what it may do.
#pragma once

#include <sys/types.h>

#include "certs/certs.h"
#include "common/launch.h"
#include "server/settings.h"

enum {
    GRANT_MAX_USERS = 32
};

// A plain value, so that sessions and plugin threads can keep their own copy.
struct grant {
    char name[264];       // A certificate's name, or "uid:N" on the Unix socket. It owns sessions and recordings.
    struct serial serial; // Of its certificate, or empty.
    enum role role;
    bool local;     // On the Unix socket.
    bool guest;     // A local user whom nothing vouches for: it gets a share of the limits, and cannot launch.
    bool system;    // See docs/security.md.
    bool anonymous; // On the plain gRPC port. It is a guest too.
    bool no_attach; // It may not make a running process load a library.
    bool any_user;
    uid_t users[GRANT_MAX_USERS];
    size_t user_count;
    bool any_log_file;      // It is the server's own user, and could read them without the server.
    char *const *log_files; // Patterns. They are the settings'.
    size_t log_file_count;
};

bool grant_covers_user(const struct grant *grant, uid_t uid);

// Whether it sees and controls what `owner` has made.
bool grant_controls(const struct grant *grant, const char *owner);

// How much of a server-wide limit this client may take.
uint64_t grant_share(const struct grant *grant, uint64_t limit);

// The account of --allow-launch.
struct launch_account {
    char *name, *home, *shell;
    struct launch_user user;
};

struct policy;

// Resolves every user name now, so that serving never waits for a directory service. `settings` must outlive it.
struct sonde_error *policy_create(const struct settings *settings, struct policy **ret);
void policy_destroy(struct policy *policy);
DEFINE_AUTO(policy)

struct sonde_error *policy_grant_certificate(const struct policy *policy, const char *name, const char *role,
                                             struct grant *ret);
struct grant policy_grant_local(const struct policy *policy, uid_t uid);
const struct grant *policy_grant_plain_grpc(const struct policy *policy);

// NULL if launching is off.
const struct launch_account *policy_launch_account(const struct policy *policy);
