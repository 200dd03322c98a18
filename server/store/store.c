#include "server/store/store.h"

#include <errno.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "common/file.h"
#include "common/log.h"
#include "common/shortage.h"
#include "common/text.h"
#include "common/thread.h"
#include "common/units.h"
#include "proto/message.h"
#include "proto/pb.h"
#include "server/store/folder.h"
#include "server/store/recovery.h"
#include "server/store/repair.h"

// So that their list fits one response.
enum {
    MAX_RECORDINGS = 2000
};

struct active {
    struct recording_name name;
    uint64_t size;
};

struct store {
    char *dir;
    uint64_t quota;

    pthread_mutex_t lock; // Guards these three, and is held across disk work.
    int dir_fd, recordings_fd;
    struct catalog *catalog; // NULL until it has been recovered.

    pthread_mutex_t space_lock; // Guards the rest. Recorders take only this one while they write.
    uint64_t at_rest;           // The bytes of recordings that are not being written.
    VEC(struct active) active;
};

char *store_usual_dir(void)
{
    const char *state = getenv("XDG_STATE_HOME"), *home = getenv("HOME");
    char *dir;
    if (state && *state)
        return asprintf(&dir, "%s/sonde", state) < 0 ? NULL : dir;
    if (geteuid() != 0 && home && *home)
        return asprintf(&dir, "%s/.local/state/sonde", home) < 0 ? NULL : dir;
    return strdup("/var/lib/sonde");
}

struct sonde_error *store_create(const char *dir, uint64_t quota, struct store **ret)
{
    AUTO_FREE char *path = dir ? strdup(dir) : store_usual_dir();
    struct store *store = path ? malloc(sizeof *store) : NULL;
    if (!store)
        return sonde_error_no_memory();
    *store = (struct store){
        .dir = TAKE(path),
        .quota = quota,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .dir_fd = -1,
        .recordings_fd = -1,
        .space_lock = PTHREAD_MUTEX_INITIALIZER,
    };
    *ret = store;
    return NULL;
}

void store_destroy(struct store *store)
{
    if (!store)
        return;
    catalog_destroy(store->catalog);
    close_fd(&store->recordings_fd);
    close_fd(&store->dir_fd);
    vec_deinit(&store->active);
    free(store->dir);
    free(store);
}

uint64_t store_quota(const struct store *store)
{
    return store->quota;
}

// Space.

static struct active *find_active_locked(const struct store *store, const char *name)
{
    VEC_EACH(active, &store->active)
        if (strcmp(active->name.text, name) == 0)
            return active;
    return NULL;
}

static bool is_active(void *argument, const char *name)
{
    struct store *store = argument;
    HOLD(&store->space_lock);
    return find_active_locked(store, name);
}

static uint64_t used_locked(const struct store *store)
{
    uint64_t used = store->at_rest;
    VEC_EACH(active, &store->active)
        used += active->size;
    return used;
}

static uint64_t used(struct store *store)
{
    HOLD(&store->space_lock);
    return used_locked(store);
}

static uint64_t largest_size_locked(const struct store *store, const struct active *active, uint64_t share)
{
    uint64_t others = used_locked(store) - active->size;
    return MAX(active->size, MIN(share, store->quota - MIN(others, store->quota)));
}

uint64_t store_largest_size(struct store *store, const char *name, uint64_t share)
{
    HOLD(&store->space_lock);
    return largest_size_locked(store, find_active_locked(store, name), share);
}

bool store_resize(struct store *store, const char *name, uint64_t size, uint64_t share)
{
    HOLD(&store->space_lock);
    struct active *active = find_active_locked(store, name);
    if (size > largest_size_locked(store, active, share))
        return false;
    active->size = size;
    return true;
}

// Takes `name` off the active list, if it is there, and counts what its files have added or freed.
static void settle_space(struct store *store, const char *name, uint64_t added, uint64_t freed)
{
    HOLD(&store->space_lock);
    const struct active *active = find_active_locked(store, name);
    if (active) {
        size_t index = (size_t)(active - store->active.items);
        vec_remove(&store->active, index);
    }
    store->at_rest += added - MIN(freed, store->at_rest + added);
}

// A folder that is gone has no files. One that cannot be read just now is an error.
static struct sonde_error *list_files_locked(const struct store *store, const char *name, struct folder_files *files)
{
    AUTO(sonde_error) err = folder_list(store->recordings_fd, name, files);
    return error_is_shortage(err) ? TAKE(err) : NULL;
}

static struct sonde_error *size_on_disk_locked(const struct store *store, const char *name, uint64_t *ret)
{
    SCOPED(folder_files) files = { 0 };
    TRY(list_files_locked(store, name, &files));
    *ret = folder_files_size(&files);
    return NULL;
}

// After a change that has failed halfway, the next call recovers the catalog and the quota from the files.
static struct sonde_error *distrust_after_locked(struct store *store, struct sonde_error *err)
{
    if (err)
        catalog_destroy(TAKE(store->catalog));
    return err;
}

// Opening.

static struct sonde_error *claim_locked(struct store *store)
{
    if (store->dir_fd >= 0)
        return NULL;
    TRY(sonde_error_hint(file_make_dirs(store->dir, 0700), "choose another folder with --state"));
    // SQLite is told to refuse symbolic links, and the folder itself may well be behind one.
    AUTO_FREE char *resolved = realpath(store->dir, NULL);
    AUTO_FD dir_fd = resolved ? open(resolved, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    struct stat status;
    if (dir_fd < 0 || fstat(dir_fd, &status) < 0)
        return sonde_error_errno("open the state folder %s", store->dir);
    if (status.st_uid != geteuid() || (status.st_mode & S_IWOTH))
        return sonde_error_create(SONDE_PERMISSION_DENIED,
                                  "the state folder %s must belong to the server's user, and others must not be able "
                                  "to write to it",
                                  store->dir);
    if (flock(dir_fd, LOCK_EX | LOCK_NB) < 0)
        return sonde_error_create(SONDE_FAILED_PRECONDITION,
                                  "another sonded has the state folder %s; give this one its own with --state",
                                  store->dir);
    if ((mkdirat(dir_fd, "recordings", 0700) < 0 && errno != EEXIST) ||
        (store->recordings_fd = folder_open(dir_fd, "recordings")) < 0)
        return sonde_error_errno("open %s/recordings", store->dir);
    store->dir_fd = take_fd(&dir_fd);
    free(store->dir);
    store->dir = TAKE(resolved);
    return NULL;
}

struct sonde_error *store_claim(struct store *store)
{
    HOLD(&store->lock);
    return claim_locked(store);
}

static struct sonde_error *open_catalog_locked(struct store *store)
{
    AUTO(catalog) catalog = NULL;
    TRY(catalog_open(store->dir, &catalog));
    struct recovery recovery = { catalog, store->recordings_fd, is_active, store };
    TRY(recovery_run(&recovery));
    store->catalog = TAKE(catalog);
    HOLD(&store->space_lock);
    store->at_rest = recovery.used;
    return NULL;
}

// Gives `err` back, unless it means that the catalog is damaged. That one is then set aside and rebuilt.
static struct sonde_error *rebuild_if_damaged_locked(struct store *store, struct sonde_error *err)
{
    if (!err || err->code != SONDE_DATA_LOSS)
        return err;
    AUTO(sonde_error) damage = err;
    AUTO_FREE char *aside = NULL;
    catalog_destroy(TAKE(store->catalog));
    TRY(catalog_set_aside(store->dir, &aside));
    log_warning("%s; it is now %s, and a new one is built from the recordings", damage->message, aside);
    return open_catalog_locked(store);
}

static struct sonde_error *ready_locked(struct store *store)
{
    TRY(claim_locked(store));
    if (store->catalog && catalog_is_stuck(store->catalog))
        catalog_destroy(TAKE(store->catalog));
    return store->catalog ? NULL : rebuild_if_damaged_locked(store, open_catalog_locked(store));
}

// Makes a call to the catalog, and once more if that has shown the catalog to be damaged.
#define WITH_CATALOG(store, call)                                                                                      \
    ({                                                                                                                 \
        struct sonde_error *err_ = ready_locked(store);                                                                \
        if (!err_ && (err_ = (call)) && !(err_ = rebuild_if_damaged_locked(store, err_)))                              \
            err_ = (call);                                                                                             \
        err_;                                                                                                          \
    })

struct sonde_error *store_recover(struct store *store)
{
    HOLD(&store->lock);
    return ready_locked(store);
}

// Writing.

static struct sonde_error *check_room_locked(struct store *store)
{
    AUTO_PB(Pb__ListRecordingsResponse) all = NULL;
    TRY(WITH_CATALOG(store, catalog_list(store->catalog, NULL, NULL, &all)));
    if (all->n_recordings >= MAX_RECORDINGS)
        return sonde_error_create(SONDE_RESOURCE_EXHAUSTED,
                                  "the device has %d recordings, which is the limit; 'sonde rm' removes some",
                                  MAX_RECORDINGS);
    if (used(store) + STORE_SMALLEST_RECORDING > store->quota)
        return sonde_error_create(SONDE_RESOURCE_EXHAUSTED,
                                  "the state folder's quota of %s is used up; remove recordings with 'sonde rm', or "
                                  "raise `limits { state_quota }` in the server's config",
                                  units_size(store->quota).text);
    return NULL;
}

static struct sonde_error *open_new_locked(struct store *store, const struct recording_name *name, int *dir_fd)
{
    fsync(store->recordings_fd);
    if ((*dir_fd = folder_open(store->recordings_fd, name->text)) < 0)
        return sonde_error_errno("open the recording %s", name->text);
    HOLD(&store->space_lock);
    return vec_push(&store->active, (struct active){ *name }) ? NULL : sonde_error_no_memory();
}

struct sonde_error *store_begin(struct store *store, const char *wanted, bool exact, struct recording_name *name,
                                int *dir_fd)
{
    HOLD(&store->lock);
    TRY(recording_name_check(wanted));
    TRY(check_room_locked(store));
    snprintf(name->text, sizeof name->text, "%s", wanted);
    for (unsigned number = 2; mkdirat(store->recordings_fd, name->text, 0700) < 0; number++) {
        if (errno != EEXIST)
            return sonde_error_errno("create the recording %s in %s", name->text, store->dir);
        if (exact)
            return sonde_error_create(SONDE_ALREADY_EXISTS,
                                      "there is a recording named %s already; choose another name, or 'sonde rm' it",
                                      wanted);
        *name = recording_name_numbered(wanted, number);
    }
    struct sonde_error *err = open_new_locked(store, name, dir_fd);
    if (err)
        unlinkat(store->recordings_fd, name->text, AT_REMOVEDIR);
    return err;
}

struct sonde_error *store_update(struct store *store, const Pb__RecordingInfo *info)
{
    HOLD(&store->lock);
    struct sonde_error *err = WITH_CATALOG(store, catalog_put(store->catalog, info));
    if (info->state == PB__RECORDING_INFO__STATE__RECORDING)
        return err;
    uint64_t size = 0;
    if (!err)
        err = size_on_disk_locked(store, info->name, &size);
    settle_space(store, info->name, size, 0);
    return distrust_after_locked(store, err);
}

void store_abandon(struct store *store, const char *name)
{
    HOLD(&store->lock);
    struct sonde_error *err = folder_remove(store->recordings_fd, name);
    log_and_drop(distrust_after_locked(store, err ? err : WITH_CATALOG(store, catalog_remove(store->catalog, name))));
    settle_space(store, name, 0, 0);
}

struct sonde_error *store_log(struct store *store, const Pb__HistoryEntry *entry)
{
    HOLD(&store->lock);
    return WITH_CATALOG(store, catalog_log(store->catalog, entry));
}

// Reading.

// NULL for a caller who sees everybody's.
static const char *visible_owner(const struct grant *caller)
{
    return caller->role == ROLE_OPERATOR ? caller->name : NULL;
}

static struct sonde_error *find_locked(struct store *store, const struct grant *caller, const char *name,
                                       Pb__ListRecordingsResponse **ret)
{
    TRY(recording_name_check(name));
    AUTO_PB(Pb__ListRecordingsResponse) rows = NULL;
    TRY(WITH_CATALOG(store, catalog_list(store->catalog, name, NULL, &rows)));
    if (rows->n_recordings && visible_owner(caller) && strcmp(rows->recordings[0]->owner, caller->name) != 0)
        return sonde_error_create(SONDE_PERMISSION_DENIED,
                                  "the recording %s is another client's; only its owner and admins control it", name);
    if (rows->n_recordings) {
        *ret = TAKE(rows);
        return NULL;
    }
    AUTO_PB(Pb__ListRecordingsResponse) all = NULL;
    TRY(catalog_list(store->catalog, NULL, visible_owner(caller), &all));
    struct nearest nearest = { .wanted = name };
    for (size_t i = 0; i < all->n_recordings; i++)
        nearest_offer(&nearest, all->recordings[i]->name);
    struct sonde_error *err = sonde_error_create(SONDE_NOT_FOUND, "there is no recording named %s", name);
    return nearest_is_close(&nearest) ? sonde_error_hint(err, "did you mean %s?", nearest.best)
                                      : sonde_error_hint(err, "'sonde sessions' lists them");
}

static struct sonde_error *put_with_files_locked(struct store *store, const Pb__RecordingInfo *info, struct buf *out)
{
    enum {
        RECORDINGS_FIELD = 1,
        FILES_FIELD = 9
    };
    SCOPED(folder_files) files = { 0 };
    TRY(list_files_locked(store, info->name, &files));
    size_t begin = pb_begin(out, RECORDINGS_FIELD);
    message_pack(&info->base, out);
    for (size_t i = 0; i < files.count; i++) {
        Pb__RecordingFile file = PB__RECORDING_FILE__INIT;
        file.name = files.items[i].name.text;
        file.size = files.items[i].size;
        file.snapshot = files.items[i].is_snapshot ? files.items[i].part : 0;
        file.finished = file.snapshot || i + 1 < files.count || info->state != PB__RECORDING_INFO__STATE__RECORDING;
        message_put(out, FILES_FIELD, &file.base);
    }
    pb_end(out, begin);
    return NULL;
}

struct sonde_error *store_list(struct store *store, const struct grant *caller, const char *name,
                               Pb__ListRecordingsResponse **ret)
{
    HOLD(&store->lock);
    AUTO_PB(Pb__ListRecordingsResponse) rows = NULL;
    TRY(*name ? find_locked(store, caller, name, &rows)
              : WITH_CATALOG(store, catalog_list(store->catalog, NULL, visible_owner(caller), &rows)));
    SCOPED(buf) encoded = { 0 };
    for (size_t i = 0; i < rows->n_recordings; i++)
        TRY(put_with_files_locked(store, rows->recordings[i], &encoded));
    if (encoded.failed)
        return sonde_error_no_memory();
    TRY(message_unpack(&pb__list_recordings_response__descriptor, buf_bytes(&encoded), ret));
    (*ret)->used_bytes = used(store);
    (*ret)->quota_bytes = store->quota;
    return NULL;
}

struct sonde_error *store_history(struct store *store, const struct grant *caller, Pb__ListHistoryResponse **ret)
{
    HOLD(&store->lock);
    return WITH_CATALOG(store, catalog_history(store->catalog, caller->role == ROLE_ADMIN ? NULL : caller->name, ret));
}

static struct sonde_error *still_recording(const char *name)
{
    return sonde_error_create(SONDE_FAILED_PRECONDITION, "%s is still recording; end it first with 'sonde stop %s'",
                              name, name);
}

struct sonde_error *store_open_file(struct store *store, const struct grant *caller, const char *name, const char *file,
                                    int *ret)
{
    HOLD(&store->lock);
    AUTO_PB(Pb__ListRecordingsResponse) rows = NULL;
    AUTO_FD fd = -1;
    TRY(find_locked(store, caller, name, &rows));
    TRY(folder_open_file(store->recordings_fd, name, file, O_RDONLY, &fd));
    if (is_active(store, name) && !trace_is_finished(fd))
        return still_recording(name);
    *ret = take_fd(&fd);
    return NULL;
}

struct sonde_error *store_remove(struct store *store, const struct grant *caller, const char *name)
{
    HOLD(&store->lock);
    AUTO_PB(Pb__ListRecordingsResponse) rows = NULL;
    TRY(find_locked(store, caller, name, &rows));
    if (is_active(store, name))
        return still_recording(name);
    // The files go first, which also makes room for the catalog on a full disk.
    uint64_t size = 0;
    TRY(size_on_disk_locked(store, name, &size));
    TRY(distrust_after_locked(store, folder_remove(store->recordings_fd, name)));
    settle_space(store, name, 0, size);
    return distrust_after_locked(store, WITH_CATALOG(store, catalog_remove(store->catalog, name)));
}
