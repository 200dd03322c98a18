#include "certs/authority.h"
#include "client/lib/api.h"
#include "client/lib/device.h"

static struct sonde_error *subject_of(const char *name, const char *role_text, struct subject *ret)
{
    enum role role = ROLE_OPERATOR;
    if (role_text)
        TRY(role_parse(role_text, &role));
    return subject_init(ret, role_text ? SUBJECT_CLIENT : SUBJECT_DEVICE, name, role);
}

char *sonde_default_authority(void)
{
    const char *variable = getenv("SONDE_CA");
    return variable && *variable ? strdup(variable) : device_config_path("/ca");
}

struct sonde_error *sonde_authority_create(const char *dir)
{
    return authority_create(dir);
}

struct sonde_error *sonde_identity_check(const char *name, const char *role)
{
    return subject_of(name, role, &(struct subject){ 0 });
}

struct sonde_error *sonde_authority_issue(const char *dir, const char *name, const char *role, const char *out_dir)
{
    struct subject subject;
    TRY(subject_of(name, role, &subject));
    return authority_issue(dir, &subject, out_dir);
}

struct sonde_error *sonde_authority_revoke(const char *dir, const char *name, size_t *ret_count)
{
    return authority_revoke(dir, name, ret_count);
}

struct sonde_error *sonde_authority_revocations(const char *dir, void (*visit)(void *context, const char *serial),
                                                void *context)
{
    SCOPED(revocations) list = { 0 };
    TRY(authority_revocations(dir, &list));
    VEC_EACH(serial, &list)
        visit(context, serial->hex);
    return NULL;
}

struct sonde_error *sonde_authority_list(const char *dir,
                                         void (*visit)(void *context, const struct sonde_certificate *certificate),
                                         void *context)
{
    SCOPED(issued_vec) list = { 0 };
    TRY(authority_list(dir, &list));
    VEC_EACH(issued, &list) {
        const struct subject *subject = &issued->facts.subject;
        struct sonde_certificate certificate = {
            .name = subject->name,
            .role = subject->kind == SUBJECT_CLIENT ? role_name(subject->role) : NULL,
            .serial = issued->facts.serial.hex,
            .expires = issued->facts.expires,
            .revoked = issued->revoked,
        };
        visit(context, &certificate);
    }
    return NULL;
}
