#include "plugins/inject/obstacles.h"

#include <elf.h>
#include <errno.h>
#include <inttypes.h>
#include <sys/prctl.h>

#include "common/procfs.h"

#define REFUSE(...) sonde_error_create(SONDE_FAILED_PRECONDITION, __VA_ARGS__)

// `absent` too while an exec has not filled the vector in yet.
static uint64_t auxiliary_value(struct bytes vector, uint64_t type, uint64_t absent)
{
    Elf64_auxv_t entry;
    for (size_t at = 0; vector.size - at >= sizeof entry; at += sizeof entry) {
        memcpy(&entry, vector.data + at, sizeof entry);
        if (entry.a_type == type)
            return entry.a_un.a_val;
    }
    return absent;
}

static struct sonde_error *check_status(struct bytes status)
{
    struct bytes value;
    uint64_t tracer;
    if (proc_number(status, "TracerPid", &tracer) && tracer)
        return REFUSE("process %" PRIu64 " is tracing it already; detach that debugger first", tracer);
    if (proc_value(status, "State", &value) && value.size && value.data[0] == 'T')
        return REFUSE("it is stopped; continue it first");
    if (proc_value(status, "x86_Thread_features", &value) && memmem(value.data, value.size, "shstk", 5))
        return REFUSE("it runs with a shadow stack, which forbids calls from outside; launch it under sonde instead");
    return NULL;
}

struct sonde_error *obstacles_check_process(const struct image *image)
{
    TRY(check_status(buf_bytes(&image->status)));
    VEC_EACH(module, &image->modules)
        if ((*module)->is_program && (*module)->is_foreign)
            return REFUSE("it is built for another processor or word size than sonded");
    SCOPED(buf) vector = { 0 };
    if (!proc_read(image->proc_fd, "auxv", &vector))
        return sonde_error_errno("read its auxiliary vector");
    if (auxiliary_value(buf_bytes(&vector), AT_SECURE, 0))
        return REFUSE("it is a setuid, setgid or capability-raising program, and no code is loaded into those; "
                      "run a plain copy as the user that it needs");
    // The loader has no base either when it is run as a command.
    if (!auxiliary_value(buf_bytes(&vector), AT_BASE, 1) && !image_definer(image, IMAGE_START_MAIN) &&
        !image_definer(image, IMAGE_LOADER_STATE))
        return REFUSE("it is statically linked, so it cannot load a library; link it dynamically");
    return NULL;
}

struct sonde_error *obstacles_check_library(const struct image *image, const char *path)
{
    struct stat status;
    AUTO_FD found = target_file_find(image->root_fd, &image->rights, path, &status);
    AUTO_FD fd = found < 0 ? -1 : target_file_read(found, &image->rights);
    if (fd >= 0)
        return NULL;
    if (errno == EACCES)
        return sonde_error_create(SONDE_PERMISSION_DENIED,
                                  "its user %" PRIu32 " cannot read %s; make that and its folders readable",
                                  image->rights.uid, path);
    return sonde_error_hint(sonde_error_errno("it cannot see %s", path),
                            "in a container or chroot, mount or copy Sonde's libraries to that same path");
}

struct sonde_error *obstacles_explain(const struct image *image, struct sonde_error *err)
{
    if (!err || (err->errno_value != EPERM && err->errno_value != EACCES && err->errno_value != ENOSYS))
        return err;
    int64_t scope = 0;
    proc_read_number(AT_FDCWD, "/proc/sys/kernel/yama/ptrace_scope", &scope);
    if (scope >= 3)
        return sonde_error_hint(err, "Yama forbids ptrace until the next boot (kernel.yama.ptrace_scope is 3); "
                                     "launch the program under sonde instead");
    if (scope && geteuid() != 0)
        return sonde_error_hint(err,
                                "Yama restricts ptrace (kernel.yama.ptrace_scope is %" PRId64
                                "); run sonded as root, or set that to 0",
                                scope);
    if (err->errno_value != EACCES && prctl(PR_GET_SECCOMP) > 0)
        return sonde_error_hint(err, "sonded runs under a seccomp filter, which must allow ptrace");
    return sonde_error_hint(err, "sonded needs CAP_SYS_PTRACE for a process that is setuid, not dumpable or "
                                 "another user's, and the consent of any security module");
}
