#include "plugins/inject/inject.h"

#include <dlfcn.h>

#include "common/clock.h"
#include "common/procfs.h"
#include "common/thread.h"
#include "common/units.h"
#include "plugins/inject/moment.h"
#include "plugins/inject/obstacles.h"
#include "plugins/inject/seccomp.h"

#define INNER_DLOPEN_FLAG UINT64_C(0x80000000)

enum {
    LANDING_ROOM = 32,
};

struct attempt {
    const struct injection *injection;
    struct image image;
    struct space_unwinder *unwinder;
    uint64_t deadline;
    const char *library;
    const char *objection; // Against the last moment that was tried.
    bool has_read_files;   // In the last round, which therefore proves nothing.
    bool is_done;
    struct sonde_error *err;
};

// The end of the last page of a module that is never unloaded. It stays there: a thread may still return to it.
static struct sonde_error *find_landing(const struct image *image, uint64_t *ret)
{
    VEC_EACH(each, &image->modules) {
        const struct image_module *module = *each;
        if (module->padding >= LANDING_ROOM &&
            (module->symbols[IMAGE_START_MAIN] || module->symbols[IMAGE_LOADER_STATE] || module->is_program)) {
            *ret = module->end - LANDING_ROOM;
            return NULL;
        }
    }
    return sonde_error_create(SONDE_FAILED_PRECONDITION, "its code has no spare bytes for a call to return to");
}

static uint64_t address_of(const struct image *image, enum image_symbol symbol)
{
    const struct image_module *module = image_definer(image, symbol);
    return module ? module->symbols[symbol] : 0;
}

static struct sonde_error *ask_for_reason(const struct attempt *attempt, struct tracee *tracee)
{
    uint64_t function = address_of(&attempt->image, IMAGE_DLERROR), text = 0;
    char raw[512] = "", reason[sizeof raw];
    if (function)
        TRY(tracee_call(tracee, function, 0, 0, attempt->deadline, &text));
    if (!text || pread(tracee->memory_fd, raw, sizeof raw - 1, (off_t)text) <= 0)
        return sonde_error_create(SONDE_FAILED_PRECONDITION, "it cannot load %s", attempt->library);
    proc_copy_text(reason, sizeof reason, (struct bytes){ (const uint8_t *)raw, strlen(raw) });
    return sonde_error_create(SONDE_FAILED_PRECONDITION, "it cannot load %s: %s", attempt->library, reason);
}

static struct sonde_error *call_dlopen(const struct attempt *attempt, struct tracee *tracee, uint64_t path)
{
    uint64_t function = address_of(&attempt->image, IMAGE_DLOPEN), flags = RTLD_NOW | RTLD_NODELETE, handle = 0;
    if (!function) {
        function = address_of(&attempt->image, IMAGE_INNER_DLOPEN);
        flags |= INNER_DLOPEN_FLAG;
    }
    struct sonde_error *err = tracee_call(tracee, function, path, flags, attempt->deadline, &handle);
    if (err && err->code == SONDE_DEADLINE_EXCEEDED)
        return sonde_error_hint(err, "another thread may hold the loader's lock, and this one goes on once it is free");
    return err || handle ? err : ask_for_reason(attempt, tracee);
}

static struct sonde_error *load(struct attempt *attempt, struct tracee *tracee)
{
    uint64_t landing = 0, path = 0, errno_address = 0;
    int saved_errno;
    attempt->deadline = clock_boottime() + attempt->injection->patience_ns;
    TRY(seccomp_check(attempt->image.proc_fd, tracee->tid));
    TRY(find_landing(&attempt->image, &landing));
    TRY(tracee_push(tracee, attempt->library, strlen(attempt->library) + 1, &path));
    TRY(tracee_prepare_calls(tracee, landing));
    TRY(tracee_call(tracee, address_of(&attempt->image, IMAGE_ERRNO), 0, 0, attempt->deadline, &errno_address));
    if (!memory_read(tracee->memory_fd, errno_address, &saved_errno, sizeof saved_errno))
        return sonde_error_errno("read its errno");
    struct sonde_error *err = call_dlopen(attempt, tracee, path);
    if (!tracee->is_lost)
        memory_write(tracee->memory_fd, errno_address, &saved_errno, sizeof saved_errno);
    return err;
}

static struct sonde_error *try_thread(struct attempt *attempt, int32_t tid)
{
    SCOPED(tracee) tracee = { 0 };
    // Even the last try gets time to stop.
    uint64_t deadline = MAX(attempt->deadline, clock_boottime() + NS_PER_S);
    AUTO(sonde_error) err = tracee_stop(&tracee, attempt->image.proc_fd, attempt->image.memory_fd, tid, deadline);
    if (err)
        return err->code == SONDE_NOT_FOUND ? NULL : TAKE(err);
    const char *objection = moment_objection(&attempt->image, attempt->unwinder, &tracee);
    if (objection) {
        attempt->objection = objection;
        return NULL;
    }
    attempt->is_done = true;
    return load(attempt, &tracee);
}

static struct sonde_error *try_threads(struct attempt *attempt)
{
    struct image *image = &attempt->image;
    TRY(image_refresh(image));
    TRY(obstacles_check_process(image));
    if (!address_of(image, IMAGE_ERRNO) ||
        (!address_of(image, IMAGE_DLOPEN) && !address_of(image, IMAGE_INNER_DLOPEN))) {
        attempt->objection = "without a C library whose dlopen() could be found";
        return NULL;
    }
    bool wants_musl = !image_definer(image, IMAGE_GLIBC_VERSION) && attempt->injection->musl_library;
    attempt->library = wants_musl ? attempt->injection->musl_library : attempt->injection->library;
    TRY(obstacles_check_library(image, attempt->library));

    SCOPED(pid_vec) tids = { 0 };
    if (!proc_list_ids(image->proc_fd, "task", &tids))
        return sonde_error_errno("list its threads");
    for (size_t i = 0; i < tids.count && !attempt->is_done; i++) {
        TRY(try_thread(attempt, tids.items[i]));
        // New files change what the unwinder has cached, which the next refresh makes it forget.
        if (!attempt->is_done && image_load_wanted(image)) {
            attempt->has_read_files = true;
            break;
        }
    }
    return NULL;
}

static struct sonde_error *try_until_deadline(struct attempt *attempt)
{
    // The pauses let a busy thread move on.
    for (const struct timespec pause = timespec_from_ns(300 * NS_PER_US);; nanosleep(&pause, NULL)) {
        attempt->has_read_files = false;
        TRY(try_threads(attempt));
        if (attempt->is_done)
            return NULL;
        if (clock_boottime() > attempt->deadline + (attempt->has_read_files ? 10 * NS_PER_S : 0))
            return sonde_error_create(
                SONDE_DEADLINE_EXCEEDED,
                "no safe moment came in %s: its threads were %s; try again, or launch it under sonde",
                units_duration(attempt->injection->patience_ns).text, attempt->objection);
    }
}

static void *run(void *argument)
{
    struct attempt *attempt = argument;
    attempt->err = try_until_deadline(attempt);
    if (!attempt->is_done)
        attempt->err = obstacles_explain(&attempt->image, attempt->err);
    return NULL;
}

struct sonde_error *inject_library(const struct injection *injection)
{
    AUTO(space_unwinder) unwinder = space_unwinder_create(moment_file_of, NULL);
    if (!unwinder)
        return sonde_error_no_memory();
    struct attempt attempt = { injection, IMAGE_INIT(injection->proc_fd), unwinder,
                               clock_boottime() + injection->patience_ns, .objection = "ending" };
    // Only its tracer's end frees a thread that does not stop, so the tracer is a thread of its own.
    pthread_t tracer;
    TRY(thread_start("sonde-attach", run, &attempt, &tracer));
    pthread_join(tracer, NULL);
    image_deinit(&attempt.image);
    return attempt.err;
}
