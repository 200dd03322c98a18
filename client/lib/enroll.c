#include <netdb.h>
#include <stdio.h>

#include "certs/authority.h"
#include "client/lib/api.h"
#include "client/lib/child.h"
#include "common/file.h"

#define BUNDLE_LIMIT (512 * MIB)

static const char script[] =
#include "enroll.sh.inc"
    ;

struct enrolment {
    struct sonde_enroll_options options;
    struct subject subject;
    struct device via;
};

static struct sonde_error *enrolment_init(struct enrolment *enrolment, const struct sonde_enroll_options *given)
{
    struct sonde_enroll_options *options = &enrolment->options;
    TRY(API_READ(options, given));
    TRY(subject_init(&enrolment->subject, SUBJECT_DEVICE, options->name ? options->name : "", ROLE_VIEWER));
    TRY(device_parse(options->via, &enrolment->via));
    if (enrolment->via.transport != SONDE_SSH || *enrolment->via.path)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "the way to the device must be ssh://[USER@]HOST[:PORT]");
    if (options->listen) {
        TRY(host_port_parse(options->listen, DEFAULT_PORT, &(struct host_port){ 0 }));
        if (strpbrk(options->listen, "\"\\\n") || !strchr(options->listen, ':'))
            return sonde_error_create(SONDE_INVALID_ARGUMENT, "'%s' is not [HOST]:PORT", options->listen);
    }
    options->folder = options->folder ? options->folder : "";
    options->listen = options->listen ? options->listen : "";
    return NULL;
}

struct sonde_error *sonde_enroll_check(const struct sonde_enroll_options *options)
{
    return enrolment_init(&(struct enrolment){ 0 }, options);
}

static struct sonde_error *fetch_public_key(const struct enrolment *enrolment, struct buf *key)
{
    const struct sonde_enroll_options *options = &enrolment->options;
    SCOPED(buf) bundle = { 0 };
    if (options->bundle)
        TRY(file_read(AT_FDCWD, options->bundle, BUNDLE_LIMIT, &bundle));
    const char *argv[] = { "sh", "-c", script, "sh", options->bundle ? "install" : "prepare", options->folder, NULL };
    return child_run_remote(&enrolment->via, argv, buf_bytes(&bundle), key);
}

static bool is_resolvable(const char *host)
{
    struct addrinfo *found;
    if (getaddrinfo(host, NULL, NULL, &found) != 0)
        return false;
    freeaddrinfo(found);
    return true;
}

static struct sonde_error *address_from(const struct enrolment *enrolment, struct buf *answer, char **ret)
{
    // A login script may have printed something first.
    const char *line = strstr(buf_string(answer), "enrolled ");
    char port[6], own_address[64] = "";
    if (!line || sscanf(line, "enrolled %5[0-9] %63[0-9a-fA-F.:]", port, own_address) < 1)
        return sonde_error_create(SONDE_UNKNOWN, "the server has started, but did not say at which port");
    // A name may be one that only ssh's config knows.
    const char *host = enrolment->via.where.host;
    host = *own_address && !is_resolvable(host) ? own_address : host;
    SCOPED(buf) address = { 0 };
    buf_printf(&address, strchr(host, ':') ? "[%s]:%s" : "%s:%s", host, port);
    return api_give_text(&address, ret);
}

struct sonde_error *sonde_enroll(const struct sonde_enroll_options *given, char **ret_address)
{
    struct enrolment enrolment;
    TRY(enrolment_init(&enrolment, given));
    const struct sonde_enroll_options *options = &enrolment.options;
    const char *authority = options->authority ? options->authority : "";
    // Whether it is one, before the device is touched.
    SCOPED(revocations) revocations = { 0 };
    TRY(authority_revocations(authority, &revocations));

    SCOPED(buf) key = { 0 };
    SCOPED(device_papers) papers = { 0 };
    SCOPED(buf) answer = { 0 };
    TRY(fetch_public_key(&enrolment, &key));
    TRY(authority_certify(authority, &enrolment.subject, &key, &papers));
    const char *argv[] = {
        "sh",
        "-c",
        script,
        "sh",
        "commit",
        options->folder,
        options->listen,
        buf_string(&papers.ca),
        buf_string(&papers.certificate),
        NULL,
    };
    TRY(child_run_remote(&enrolment.via, argv, buf_bytes(&papers.revoked), &answer));
    return address_from(&enrolment, &answer, ret_address);
}
