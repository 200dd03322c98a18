#include "certs/authority.h"

#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/stat.h>

#include "common/file.h"
#include "common/text.h"

#define ISSUED_DIR "issued"
#define FILE_LIMIT (4 * MIB)

enum {
    PRIVATE_DIR = 0700,
    PRIVATE_FILE = 0600,
    PUBLIC_FILE = 0644,
};

struct folder {
    const char *path;
    int fd;
};

static void folder_deinit(struct folder *folder)
{
    close_fd(&folder->fd);
}

static struct sonde_error *folder_open(struct folder *folder, const char *path, bool create)
{
    if (create)
        TRY(file_make_dirs(path, PRIVATE_DIR));
    *folder = (struct folder){ path, open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC) };
    return folder->fd < 0 ? sonde_error_errno("open the folder %s", path) : NULL;
}

static bool folder_has(const struct folder *folder, const char *name)
{
    struct stat status;
    return fstatat(folder->fd, name, &status, AT_SYMLINK_NOFOLLOW) == 0;
}

static struct sonde_error *folder_read(const struct folder *folder, const char *name, struct buf *out)
{
    return sonde_error_wrap(file_read(folder->fd, name, FILE_LIMIT, out), "in %s", folder->path);
}

static struct sonde_error *folder_write(const struct folder *folder, const char *name, struct buf *text, mode_t mode)
{
    if (text->failed)
        return sonde_error_no_memory();
    return sonde_error_wrap(file_replace(folder->fd, name, text->data, text->size, mode), "in %s", folder->path);
}

// Until the folder is closed, so that two commands never lose each other's changes.
static struct sonde_error *folder_lock(const struct folder *folder)
{
    return flock(folder->fd, LOCK_EX) < 0 ? sonde_error_errno("lock %s", folder->path) : NULL;
}

static struct sonde_error *refuse_to_replace(const struct folder *folder)
{
    static const char *const names[] = { AUTHORITY_KEY_FILE, CERTS_KEY_FILE, CERTS_IDENTITY_FILE, CERTS_CA_FILE };
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (folder_has(folder, names[i]))
            return sonde_error_create(SONDE_ALREADY_EXISTS,
                                      "%s already holds %s, which is never replaced; choose another folder",
                                      folder->path, names[i]);
    }
    return NULL;
}

static struct sonde_error *open_authority(struct folder *folder, const char *dir)
{
    AUTO(sonde_error) err = folder_open(folder, dir, false);
    if (err && err->errno_value != ENOENT)
        return TAKE(err);
    if (err || !folder_has(folder, AUTHORITY_KEY_FILE))
        return sonde_error_create(
            SONDE_NOT_FOUND,
            "%s is not a certificate authority: it has no %s; name yours, or make one with 'sonde certs init'", dir,
            AUTHORITY_KEY_FILE);
    return folder_lock(folder);
}

struct sonde_error *authority_create(const char *dir)
{
    SCOPED(folder) folder = { .fd = -1 };
    TRY(folder_open(&folder, dir, true));
    TRY(folder_lock(&folder));
    TRY(refuse_to_replace(&folder));

    // With a name of its own, another authority's certificate is reported as that, and not as a bad signature.
    uint32_t tag;
    if (getrandom(&tag, sizeof tag, 0) != sizeof tag)
        return sonde_error_errno("draw a random number");
    struct subject subject = { .kind = SUBJECT_AUTHORITY };
    snprintf(subject.name, sizeof subject.name, "Sonde CA %08" PRIx32, tag);

    SCOPED(credential) authority = { 0 };
    TRY(credential_issue(&subject, NULL, &authority));
    TRY(folder_write(&folder, AUTHORITY_KEY_FILE, &authority.key, PRIVATE_FILE));
    return folder_write(&folder, CERTS_CA_FILE, &authority.certificate, PUBLIC_FILE);
}

static struct sonde_error *read_revoked(const struct folder *folder, struct buf *text)
{
    if (folder_has(folder, CERTS_REVOKED_FILE))
        return folder_read(folder, CERTS_REVOKED_FILE, text);
    buf_append_string(text, "# The serials of revoked client certificates, one a line.\n");
    return NULL;
}

static struct sonde_error *keep_copy(const struct folder *folder, struct buf *certificate)
{
    struct certificate_facts facts;
    TRY(certificate_describe(certificate, &facts));
    if (mkdirat(folder->fd, ISSUED_DIR, PRIVATE_DIR) < 0 && errno != EEXIST)
        return sonde_error_errno("create the folder %s/" ISSUED_DIR, folder->path);
    char name[160];
    snprintf(name, sizeof name, ISSUED_DIR "/%s-%s.crt", facts.subject.name, facts.serial.hex);
    return folder_write(folder, name, certificate, PUBLIC_FILE);
}

static struct sonde_error *open_for_signing(struct folder *folder, const char *dir, struct credential *authority)
{
    TRY(open_authority(folder, dir));
    TRY(folder_read(folder, CERTS_CA_FILE, &authority->certificate));
    return folder_read(folder, AUTHORITY_KEY_FILE, &authority->key);
}

struct sonde_error *authority_issue(const char *dir, const struct subject *subject, const char *out_dir)
{
    SCOPED(folder) folder = { .fd = -1 };
    SCOPED(credential) authority = { 0 };
    SCOPED(credential) identity = { 0 };
    TRY(open_for_signing(&folder, dir, &authority));
    TRY(sonde_error_wrap(credential_issue(subject, &authority, &identity), "in %s", dir));

    SCOPED(folder) out = { .fd = -1 };
    TRY(folder_open(&out, out_dir, true));
    TRY(refuse_to_replace(&out));
    // The copy comes first: a certificate that the authority does not know of could not be revoked.
    TRY(keep_copy(&folder, &identity.certificate));
    if (subject->kind == SUBJECT_DEVICE) {
        SCOPED(buf) revoked = { 0 };
        TRY(read_revoked(&folder, &revoked));
        TRY(folder_write(&out, CERTS_REVOKED_FILE, &revoked, PUBLIC_FILE));
    }
    TRY(folder_write(&out, CERTS_CA_FILE, &authority.certificate, PUBLIC_FILE));
    TRY(folder_write(&out, CERTS_IDENTITY_FILE, &identity.certificate, PUBLIC_FILE));
    return folder_write(&out, CERTS_KEY_FILE, &identity.key, PRIVATE_FILE);
}

void device_papers_deinit(struct device_papers *papers)
{
    buf_deinit(&papers->ca);
    buf_deinit(&papers->certificate);
    buf_deinit(&papers->revoked);
}

struct sonde_error *authority_certify(const char *dir, const struct subject *subject, struct buf *public_key,
                                      struct device_papers *papers)
{
    SCOPED(folder) folder = { .fd = -1 };
    SCOPED(credential) authority = { 0 };
    TRY(open_for_signing(&folder, dir, &authority));
    TRY(credential_certify(subject, public_key, &authority, &papers->certificate));
    TRY(keep_copy(&folder, &papers->certificate));
    TRY(read_revoked(&folder, &papers->revoked));
    return folder_read(&folder, CERTS_CA_FILE, &papers->ca);
}

struct sonde_error *authority_revocations(const char *dir, struct revocations *list)
{
    SCOPED(folder) folder = { .fd = -1 };
    TRY(open_authority(&folder, dir));
    return revocations_load(dir, list);
}

static int is_certificate_file(const struct dirent *entry)
{
    const char *suffix = strrchr(entry->d_name, '.');
    return suffix && strcmp(suffix, ".crt") == 0;
}

static struct sonde_error *add_issued(const struct folder *folder, const char *file, struct issued_vec *list)
{
    char name[sizeof ISSUED_DIR + NAME_MAX + 1];
    snprintf(name, sizeof name, ISSUED_DIR "/%s", file);
    SCOPED(buf) pem = { 0 };
    TRY(folder_read(folder, name, &pem));
    struct issued issued = { 0 };
    TRY(sonde_error_wrap(certificate_describe(&pem, &issued.facts), "%s/%s", folder->path, name));
    return vec_push(list, issued) ? NULL : sonde_error_no_memory();
}

static int compare_issued(const void *left, const void *right)
{
    const struct certificate_facts *a = &((const struct issued *)left)->facts;
    const struct certificate_facts *b = &((const struct issued *)right)->facts;
    if (a->subject.kind != b->subject.kind)
        return (int)a->subject.kind - (int)b->subject.kind;
    int order = strcmp(a->subject.name, b->subject.name);
    return order ? order : strcmp(a->serial.hex, b->serial.hex);
}

static struct sonde_error *list_issued(const struct folder *folder, struct issued_vec *list)
{
    SCOPED(revocations) revocations = { 0 };
    TRY(revocations_load(folder->path, &revocations));
    AUTO_FREE struct dirent **entries = NULL;
    int count = scandirat(folder->fd, ISSUED_DIR, &entries, is_certificate_file, NULL);
    if (count < 0 && errno != ENOENT)
        return sonde_error_errno("list %s/" ISSUED_DIR, folder->path);
    struct sonde_error *err = NULL;
    for (int i = 0; i < count; i++) {
        if (!err)
            err = add_issued(folder, entries[i]->d_name, list);
        free(entries[i]);
    }
    VEC_EACH(issued, list)
        issued->revoked = revocations_contain(&revocations, &issued->facts.serial);
    vec_sort(list, compare_issued);
    return err;
}

struct sonde_error *authority_list(const char *dir, struct issued_vec *list)
{
    SCOPED(folder) folder = { .fd = -1 };
    TRY(open_authority(&folder, dir));
    return list_issued(&folder, list);
}

static struct sonde_error *find_client(const struct issued_vec *list, const char *name)
{
    struct nearest nearest = { .wanted = name };
    bool is_device = false;
    VEC_EACH(issued, list) {
        const struct subject *subject = &issued->facts.subject;
        bool matches = strcmp(subject->name, name) == 0;
        if (subject->kind != SUBJECT_CLIENT)
            is_device |= matches;
        else if (matches)
            return NULL;
        else
            nearest_offer(&nearest, subject->name);
    }
    if (is_device)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "'%s' is a device, and only clients can be revoked", name);
    struct sonde_error *err = sonde_error_create(SONDE_NOT_FOUND, "no client certificate was issued to '%s'", name);
    if (nearest_is_close(&nearest))
        return sonde_error_hint(err, "did you mean '%s'?", nearest.best);
    return sonde_error_hint(err, "see 'sonde certs list'");
}

struct sonde_error *authority_revoke(const char *dir, const char *name, size_t *ret_count)
{
    SCOPED(folder) folder = { .fd = -1 };
    SCOPED(issued_vec) list = { 0 };
    SCOPED(buf) text = { 0 };
    TRY(open_authority(&folder, dir));
    TRY(list_issued(&folder, &list));
    TRY(find_client(&list, name));
    TRY(read_revoked(&folder, &text));
    if (text.size && text.data[text.size - 1] != '\n')
        buf_append_byte(&text, '\n');

    *ret_count = 0;
    VEC_EACH(issued, &list) {
        const struct subject *subject = &issued->facts.subject;
        if (subject->kind == SUBJECT_CLIENT && !issued->revoked && strcmp(subject->name, name) == 0) {
            buf_printf(&text, "%s # %s, %s\n", issued->facts.serial.hex, name, role_name(subject->role));
            ++*ret_count;
        }
    }
    return *ret_count ? folder_write(&folder, CERTS_REVOKED_FILE, &text, PUBLIC_FILE) : NULL;
}
