#include "server/policy.h"

#include <grp.h>
#include <pwd.h>
#include <stdio.h>

#include "common/units.h"

#define LOCAL_PREFIX "uid:"
#define PLAIN_GRPC_NAME "plain:grpc" // With a colon, which no certificate's name has.

struct policy {
    struct grant operators;    // What every operator with a certificate gets.
    VEC(struct grant) clients; // Per `client` entry, on top of that.
    struct grant plain_grpc;
    struct launch_account launch;
    const struct settings *settings;
};

bool grant_covers_user(const struct grant *grant, uid_t uid)
{
    for (size_t i = 0; i < grant->user_count; i++)
        if (grant->users[i] == uid)
            return true;
    return grant->any_user;
}

bool grant_controls(const struct grant *grant, const char *owner)
{
    return grant->role == ROLE_ADMIN || (grant->role == ROLE_OPERATOR && strcmp(grant->name, owner) == 0);
}

uint64_t grant_share(const struct grant *grant, uint64_t limit)
{
    return grant->guest ? MAX(limit / 4, 1) : limit;
}

static struct sonde_error *find_uid(const char *user, uid_t *ret)
{
    const struct passwd *entry = getpwnam(user);
    uint64_t number = entry ? entry->pw_uid : 0;
    AUTO(sonde_error) not_a_number = entry ? NULL : units_parse_count(user, 0, UINT32_MAX - 1, &number);
    if (not_a_number)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "this device has no user '%s'", user);
    *ret = (uid_t)number;
    return NULL;
}

static struct sonde_error *add_uid(struct grant *grant, uid_t uid)
{
    if (grant_covers_user(grant, uid))
        return NULL;
    if (grant->user_count == GRANT_MAX_USERS)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "a client can have at most %d users; \"*\" stands for all",
                                  GRANT_MAX_USERS);
    grant->users[grant->user_count++] = uid;
    return NULL;
}

static struct sonde_error *add_users(struct grant *grant, char *const *users, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        uid_t uid = 0;
        if (strcmp(users[i], "*") == 0) {
            grant->any_user = true;
        } else {
            TRY(find_uid(users[i], &uid));
            TRY(add_uid(grant, uid));
        }
    }
    return NULL;
}

static struct grant local_grant(uid_t uid)
{
    // Root and the server's own user could do all that it does without it.
    bool trusted = uid == 0 || uid == geteuid();
    struct grant grant = {
        .role = trusted ? ROLE_ADMIN : ROLE_OPERATOR,
        .local = true,
        .guest = !trusted,
        .users = { uid },
        .user_count = 1,
    };
    snprintf(grant.name, sizeof grant.name, LOCAL_PREFIX "%u", (unsigned)uid);
    return grant;
}

static const struct grant *find_client(const struct policy *policy, const char *name)
{
    VEC_EACH(client, &policy->clients)
        if (strcmp(client->name, name) == 0)
            return client;
    return NULL;
}

static struct sonde_error *add_client(struct policy *policy, const Pb__ServerConfig__Client *client)
{
    if (!*client->name == !*client->local_user || strchr(client->name, ':'))
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "give either a certificate's `name` or a `local_user`");
    if (*client->name && *client->role)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "the role of '%s' is in its certificate", client->name);
    struct grant grant = policy->operators;
    snprintf(grant.name, sizeof grant.name, "%s", client->name);
    if (*client->local_user) {
        uid_t uid = 0;
        TRY(find_uid(client->local_user, &uid));
        grant = local_grant(uid);
        grant.guest = false;
        if (*client->role)
            TRY(role_parse(client->role, &grant.role));
    }
    if (find_client(policy, grant.name))
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "'%s%s' is there twice", client->name, client->local_user);
    grant.system = client->system;
    TRY(add_users(&grant, client->users, client->n_users));
    return vec_push(&policy->clients, grant) ? NULL : sonde_error_no_memory();
}

// Any local user can reach that port, so it has nothing but what its own entry says.
static struct sonde_error *load_plain_grpc(const Pb__ServerConfig__PlainGrpc *entry, struct grant *grant)
{
    *grant = (struct grant){
        .name = PLAIN_GRPC_NAME,
        .role = ROLE_OPERATOR,
        .guest = true,
        .anonymous = true,
        .no_attach = !entry || !entry->attach,
        .system = entry && entry->system,
    };
    if (!entry)
        return NULL;
    if (*entry->role)
        TRY(role_parse(entry->role, &grant->role));
    if (grant->role == ROLE_ADMIN)
        return sonde_error_create(SONDE_INVALID_ARGUMENT,
                                  "any local user can reach this port, so its role is viewer or operator, never admin");
    return add_users(grant, entry->users, entry->n_users);
}

static struct sonde_error *load_launch_account(const char *user, struct launch_account *account)
{
    uid_t uid = 0;
    TRY(find_uid(user, &uid));
    if (geteuid() != 0 && uid != geteuid())
        return sonde_error_create(SONDE_PERMISSION_DENIED, "only root can launch commands as another user");
    const struct passwd *entry = getpwuid(uid);
    account->user.uid = uid;
    account->user.gid = entry ? entry->pw_gid : uid;
    account->name = strdup(entry ? entry->pw_name : user);
    account->home = strdup(entry && access(entry->pw_dir, F_OK) == 0 ? entry->pw_dir : "/");
    account->shell = strdup(entry ? entry->pw_shell : "/bin/sh");
    if (!account->name || !account->home || !account->shell)
        return sonde_error_no_memory();
    int count = 16;
    do {
        if (!vec_reserve(&account->user.groups, (size_t)count))
            return sonde_error_no_memory();
    } while (getgrouplist(account->name, account->user.gid, account->user.groups.items, &count) < 0);
    account->user.groups.count = (size_t)count;
    return NULL;
}

struct sonde_error *policy_create(const struct settings *settings, struct policy **ret)
{
    AUTO(policy) policy = calloc(1, sizeof *policy);
    if (!policy)
        return sonde_error_no_memory();
    const Pb__ServerConfig *file = settings->file;
    policy->settings = settings;
    for (size_t i = 0; i < file->n_log_files; i++)
        if (*file->log_files[i] != '/')
            return sonde_error_create(SONDE_INVALID_ARGUMENT, "the config's `log_files`: '%s' must start with a slash",
                                      file->log_files[i]);
    TRY(sonde_error_wrap(add_users(&policy->operators, file->users, file->n_users), "the config's `users`"));
    // A server without privileges was started to profile its own user.
    if (geteuid() != 0 && !file->n_users)
        TRY(add_uid(&policy->operators, geteuid()));
    if (settings->launch_user) {
        TRY(sonde_error_wrap(load_launch_account(settings->launch_user, &policy->launch), "--allow-launch"));
        // Whoever can run any command as that user gains nothing by profiling it.
        TRY(add_uid(&policy->operators, policy->launch.user.uid));
    }
    for (size_t i = 0; i < file->n_client; i++)
        TRY(sonde_error_wrap(add_client(policy, file->client[i]), "the config's `client` number %zu", i + 1));
    TRY(sonde_error_wrap(load_plain_grpc(file->plain_grpc, &policy->plain_grpc), "the config's `plain_grpc`"));
    *ret = TAKE(policy);
    return NULL;
}

void policy_destroy(struct policy *policy)
{
    if (!policy)
        return;
    vec_deinit(&policy->clients);
    vec_deinit(&policy->launch.user.groups);
    free(policy->launch.name);
    free(policy->launch.home);
    free(policy->launch.shell);
    free(policy);
}

static struct grant with_role_rights(const struct policy *policy, struct grant grant)
{
    if (!grant.guest) {
        grant.log_files = policy->settings->file->log_files;
        grant.log_file_count = policy->settings->file->n_log_files;
    }
    if (grant.role == ROLE_ADMIN)
        grant.system = grant.any_user = true;
    return grant;
}

struct sonde_error *policy_grant_certificate(const struct policy *policy, const char *name, const char *role,
                                             struct grant *ret)
{
    const struct grant *client = find_client(policy, name);
    struct grant grant = client ? *client : policy->operators;
    AUTO(sonde_error) no_role = role_parse(role, &grant.role);
    // With a colon, a name could pass for a local user's.
    if (no_role || !*name || strchr(name, ':'))
        return sonde_error_create(
            SONDE_UNAUTHENTICATED,
            "the certificate '%s' lacks a client's name or role; make one with 'sonde certs client'", name);
    snprintf(grant.name, sizeof grant.name, "%s", name);
    *ret = with_role_rights(policy, grant);
    return NULL;
}

struct grant policy_grant_local(const struct policy *policy, uid_t uid)
{
    struct grant grant = local_grant(uid);
    const struct grant *client = find_client(policy, grant.name);
    grant = with_role_rights(policy, client ? *client : grant);
    // A server that a user has started for themselves has no config to list files in.
    bool is_private = policy->settings->stdio || (policy->launch.name && policy->launch.user.uid == uid);
    grant.any_log_file = is_private && uid == geteuid() && !grant.log_file_count;
    return grant;
}

const struct grant *policy_grant_plain_grpc(const struct policy *policy)
{
    return &policy->plain_grpc;
}

const struct launch_account *policy_launch_account(const struct policy *policy)
{
    return policy->launch.name ? &policy->launch : NULL;
}
