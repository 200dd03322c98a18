#include "client/cli/farm/manifest.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/file.h>

#include "common/file.h"
#include "common/random.h"
#include "common/text.h"

#define MANIFEST_FILE "manifest.json"
#define REQUEST_FILE ".request" // Private, because a command's variables may hold secrets.

enum {
    MANIFEST_VERSION = 1
};

static json_t *repaired(struct bytes text)
{
    AUTO_FREE char *copy = strndup(text.size ? (const char *)text.data : "", text.size);
    if (copy)
        text_repair_utf8(copy, strlen(copy));
    return copy ? json_string(copy) : NULL;
}

// As text, because many readers of JSON round numbers to 53 bits.
static json_t *exact(uint64_t number)
{
    return json_sprintf("%" PRIu64, number);
}

static void append(struct manifest *manifest, json_t *array, json_t *value)
{
    manifest->failed |= json_array_append_new(array, value) < 0;
    manifest->is_dirty = true;
}

void manifest_set(struct manifest *manifest, json_t *trace, const char *key, json_t *value)
{
    manifest->failed |= json_object_set_new(trace, key, value) < 0 && trace;
    manifest->is_dirty |= trace != NULL;
}

void manifest_set_text(struct manifest *manifest, json_t *trace, const char *key, const char *text)
{
    if (text)
        manifest_set(manifest, trace, key, repaired(bytes_of_string(text)));
    else
        manifest->is_dirty |= json_object_del(trace, key) == 0;
}

static struct sonde_error *lock(struct manifest *manifest, const char *folder)
{
    manifest->folder = folder;
    if ((manifest->lock_fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0)
        return sonde_error_errno("open %s", folder);
    // Some file systems have no locks.
    if (flock(manifest->lock_fd, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK)
        return sonde_error_create(SONDE_FAILED_PRECONDITION, "another sonde is recording into %s", folder);
    return NULL;
}

static void describe(struct manifest *manifest, const struct fleet *fleet)
{
    json_t *root = manifest->root;
    const Pb__ProfilerSessionConfig *session = manifest->request->session_config;
    for (size_t i = 0; i < session->n_labels; i++) {
        json_auto_t *key = repaired(bytes_of_string(session->labels[i]->key));
        manifest_set_text(manifest, json_object_get(root, "labels"), json_string_value(key), session->labels[i]->value);
    }
    const Pb__LaunchCommand *launch = manifest->request->target ? manifest->request->target->launch : NULL;
    for (size_t i = 0; launch && i < launch->n_argv; i++)
        append(manifest, json_object_get(root, "command"), repaired(bytes_of_binary(launch->argv[i])));
    VEC_EACH(member, &fleet->members)
        append(manifest, json_object_get(root, "devices"), json_string(member->entry->name));
}

struct sonde_error *manifest_create(struct manifest *manifest, const char *folder, struct run_shape shape,
                                    const struct fleet *fleet, Pb__CreateSessionRequest *request)
{
    manifest->request = request;
    manifest->shape = shape;
    TRY(file_make_dirs(folder, 0777));
    TRY(lock(manifest, folder));
    if (faccessat(manifest->lock_fd, MANIFEST_FILE, F_OK, 0) == 0)
        return sonde_error_create(SONDE_ALREADY_EXISTS,
                                  "%s holds a run already; choose another -o, or go on with --resume", folder);
    char id[33], started[32];
    snprintf(id, sizeof id, "%016" PRIx64 "%016" PRIx64, random_token(), random_token());
    strftime(started, sizeof started, "%FT%TZ", gmtime(&(time_t){ time(NULL) }));
    manifest->root = json_pack("{s:i, s:s, s:s, s:{}, s:i, s:i, s:i, s:[], s:[], s:[]}", "version", MANIFEST_VERSION,
                               "id", id, "started", started, "labels", "repeats", (int)shape.repeats, "warmup",
                               (int)shape.warmup, "require", (int)shape.required, "command", "devices", "traces");
    if (!manifest->root)
        return sonde_error_no_memory();
    describe(manifest, fleet);
    SCOPED(buf) encoded = { 0 };
    TRY(message_encode(&request->base, &encoded));
    TRY(sonde_error_wrap(file_replace(manifest->lock_fd, REQUEST_FILE, encoded.data, encoded.size, 0600), "%s",
                         folder));
    return manifest_save(manifest);
}

static struct sonde_error *read_folder(struct manifest *manifest, struct fleet *fleet)
{
    SCOPED(buf) text = { 0 };
    TRY(file_read(manifest->lock_fd, MANIFEST_FILE, 256 * MIB, &text));
    int version = 0, repeats = 0, warmup = 0, required = 0;
    json_t *devices = NULL, *traces = NULL;
    json_error_t problem;
    if (!(manifest->root = json_loads(buf_string(&text), 0, &problem)) ||
        json_unpack_ex(manifest->root, &problem, 0, "{s:i, s:i, s:i, s:i, s:o, s:o}", "version", &version, "repeats",
                       &repeats, "warmup", &warmup, "require", &required, "devices", &devices, "traces", &traces) < 0)
        return sonde_error_create(SONDE_DATA_LOSS, MANIFEST_FILE " is damaged: %s", problem.text);
    if (version != MANIFEST_VERSION || repeats < 1 || warmup < 0 || required < 0 || !json_array_size(devices) ||
        !json_is_array(traces))
        return sonde_error_create(SONDE_DATA_LOSS, MANIFEST_FILE " is damaged, or from a later Sonde");
    manifest->shape = (struct run_shape){ (uint32_t)repeats, (uint32_t)warmup, (uint32_t)required };
    for (size_t i = 0; i < json_array_size(devices); i++) {
        const char *name = json_string_value(json_array_get(devices, i));
        if (!vec_push(&fleet->names, name ? name : ""))
            return sonde_error_no_memory();
    }
    AUTO(sonde_error) err = file_read(manifest->lock_fd, REQUEST_FILE, 16 * MIB, &text);
    if (err)
        return err->errno_value == ENOENT ? NULL : TAKE(err);
    return message_unpack(&pb__create_session_request__descriptor, buf_bytes(&text), &manifest->request);
}

struct sonde_error *manifest_reopen(struct manifest *manifest, const char *folder, struct fleet *fleet)
{
    TRY(lock(manifest, folder));
    return sonde_error_wrap(read_folder(manifest, fleet), "resume %s", folder);
}

void manifest_deinit(struct manifest *manifest)
{
    json_decref(TAKE(manifest->root));
    message_destroy(TAKE(manifest->request));
    close_fd(&manifest->lock_fd);
}

struct sonde_error *manifest_save(struct manifest *manifest)
{
    if (!manifest->is_dirty)
        return NULL;
    AUTO_FREE char *text = manifest->failed ? NULL : json_dumps(manifest->root, JSON_INDENT(2));
    if (!text)
        return sonde_error_no_memory();
    size_t size = strlen(text);
    text[size] = '\n';
    TRY(sonde_error_wrap(file_replace(manifest->lock_fd, MANIFEST_FILE, text, size + 1, 0666), "%s", manifest->folder));
    manifest->is_dirty = false;
    return NULL;
}

struct sonde_error *manifest_finish(struct manifest *manifest, bool *can_resume)
{
    const json_t *traces = json_object_get(manifest->root, "traces");
    size_t closed = 0;
    for (size_t i = 0; i < json_array_size(traces); i++)
        closed += !trace_is_open(json_array_get(traces, i));
    *can_resume = closed < json_array_size(json_object_get(manifest->root, "devices")) * manifest->shape.repeats;
    TRY(manifest_save(manifest));
    if (!*can_resume)
        unlinkat(manifest->lock_fd, REQUEST_FILE, 0);
    return NULL;
}

const char *trace_text(const json_t *trace, const char *key)
{
    const char *text = json_string_value(json_object_get(trace, key));
    return text ? text : "";
}

json_t *manifest_find_trace(const struct manifest *manifest, const char *device, uint32_t repeat)
{
    const json_t *traces = json_object_get(manifest->root, "traces");
    for (size_t i = json_array_size(traces); i-- > 0;) {
        json_t *trace = json_array_get(traces, i);
        if (json_integer_value(json_object_get(trace, "repeat")) == repeat &&
            strcmp(trace_text(trace, "device"), device) == 0)
            return trace;
    }
    return NULL;
}

json_t *manifest_add_trace(struct manifest *manifest, const struct member *member, uint32_t repeat)
{
    json_t *trace = json_pack("{s:s, s:i, s:s, s:[]}", "device", member->entry->name, "repeat", (int)repeat, "outcome",
                              "recording", "tags");
    for (const char *const *tag = member->entry->tags; *tag; tag++)
        append(manifest, json_object_get(trace, "tags"), json_string(*tag));
    append(manifest, json_object_get(manifest->root, "traces"), trace);
    return manifest->failed ? NULL : trace;
}

static bool is_interrupted(const json_t *trace)
{
    return strcmp(trace_text(trace, "outcome"), "interrupted") == 0;
}

void manifest_drop_interrupted(struct manifest *manifest)
{
    json_t *traces = json_object_get(manifest->root, "traces");
    for (size_t i = json_array_size(traces); i-- > 0;) {
        const json_t *trace = json_array_get(traces, i);
        if (!is_interrupted(trace))
            continue;
        const char *files[] = { trace_text(trace, "file"), trace_text(trace, "output") };
        for (size_t j = 0; j < COUNT_OF(files); j++)
            if (!strchr(files[j], '/'))
                unlinkat(manifest->lock_fd, files[j], 0);
        manifest->is_dirty |= json_array_remove(traces, i) == 0;
    }
}

void manifest_set_clock(struct manifest *manifest, json_t *trace, const struct sonde_clock_estimate *clock)
{
    if (clock)
        manifest_set(manifest, trace, "clock",
                     json_pack("{s:o, s:o, s:I, s:I, s:I}", "device_ns", exact(clock->device_ns), "host_ns",
                               exact(clock->host_ns), "drift_ppb", (json_int_t)clock->drift_ppb, "uncertainty_ns",
                               (json_int_t)clock->uncertainty_ns, "drift_uncertainty_ppb",
                               (json_int_t)clock->drift_uncertainty_ppb));
}

void manifest_set_session(struct manifest *manifest, json_t *trace, const struct sonde_progress *progress)
{
    manifest_set(manifest, trace, "session",
                 json_pack("{s:o, s:I}", "server", exact(progress->server), "id", (json_int_t)progress->session_id));
}

bool trace_session(const json_t *trace, uint64_t *server, uint32_t *id)
{
    const json_t *session = json_object_get(trace, "session");
    *server = strtoull(trace_text(session, "server"), NULL, 10);
    *id = (uint32_t)json_integer_value(json_object_get(session, "id"));
    return *id != 0;
}

bool trace_is_open(const json_t *trace)
{
    return !trace || strcmp(trace_text(trace, "outcome"), "recording") == 0 || is_interrupted(trace) ||
           json_object_get(trace, "session");
}
