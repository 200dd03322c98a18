#include "tests/fuzz/fuzz.h"

#include <ftw.h>
#include <limits.h>
#include <stdio.h>

#include "common/file.h"

// Each is `const struct fuzz_target NAME_target`, with seeds in seeds/NAME or from make_seeds.py.
// clang-format off
#define TARGETS(X) \
    X(cfi) \
    X(config) \
    X(elf) \
    X(frames) \
    X(ftrace_pages) \
    X(ftrace_text) \
    X(grpc) \
    X(htrace) \
    X(json) \
    X(messages) \
    X(perf_data) \
    X(perf_ring) \
    X(procfs) \
    X(ring) \
    X(rpc) \
    X(run) \
    X(text)
// clang-format on

#define DECLARE(name) extern const struct fuzz_target name##_target;
#define ADDRESS(name) &name##_target,

TARGETS(DECLARE)

static const struct fuzz_target *const targets[] = { TARGETS(ADDRESS) };

bool fuzz_is_thorough;

const struct fuzz_target *fuzz_target_named(const char *name)
{
    for (size_t i = 0; name && i < COUNT_OF(targets); i++)
        if (strcmp(targets[i]->name, name) == 0)
            return targets[i];
    fputs("name one of these targets:", stderr);
    for (size_t i = 0; i < COUNT_OF(targets); i++)
        fprintf(stderr, " %s", targets[i]->name);
    fputc('\n', stderr);
    exit(2);
}

void fuzz_fail(const char *file, int line, const char *condition)
{
    fprintf(stderr, "%s:%d: %s does not hold\n", file, line, condition);
    abort();
}

bool fuzz_accepts(struct sonde_error *err)
{
    bool accepted = !err;
    REQUIRE(accepted || (err->code != SONDE_OK && *err->message));
    sonde_error_destroy(err);
    return accepted;
}

struct bytes fuzz_take(struct bytes *input, size_t size)
{
    struct bytes taken = { input->data, MIN(size, input->size) };
    if (taken.size)
        *input = (struct bytes){ input->data + taken.size, input->size - taken.size };
    return taken;
}

uint64_t fuzz_take_number(struct bytes *input, size_t size)
{
    struct bytes taken = fuzz_take(input, size);
    uint64_t number = 0;
    while (taken.size)
        number = number << 8 | taken.data[--taken.size];
    return number;
}

struct bytes fuzz_take_part(struct bytes *input)
{
    static const char divider[] = "\n%%\n";
    const uint8_t *end = input->size ? memmem(input->data, input->size, divider, strlen(divider)) : NULL;
    struct bytes part = fuzz_take(input, end ? (size_t)(end - input->data) : input->size);
    fuzz_take(input, strlen(divider));
    return part;
}

uint8_t *fuzz_copy(struct bytes bytes)
{
    uint8_t *copy = malloc(MAX(bytes.size, 1));
    REQUIRE(copy);
    return bytes.size ? memcpy(copy, bytes.data, bytes.size) : copy;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    return remove(path);
}

void fuzz_remove(const char *path)
{
    nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

static void remove_folder(void)
{
    fuzz_remove(fuzz_folder());
}

const char *fuzz_folder(void)
{
    static char folder[PATH_MAX];
    if (!*folder) {
        snprintf(folder, sizeof folder, "%s/sonde-fuzz-XXXXXX", getenv("TMPDIR") ?: "/tmp");
        REQUIRE(mkdtemp(folder) && atexit(remove_folder) == 0);
    }
    return folder;
}

void fuzz_write(const char *path, struct bytes content)
{
    AUTO_FREE char *whole = NULL;
    REQUIRE(asprintf(&whole, "%s/%s", fuzz_folder(), path) > 0);
    if (access(whole, F_OK) != 0) {
        AUTO_FREE char *parent = strndup(whole, (size_t)(strrchr(whole, '/') - whole));
        REQUIRE(parent && fuzz_accepts(file_make_dirs(parent, 0700)));
    }
    // Without O_TRUNC, after which some file systems write to the disk at once.
    AUTO_FD fd = open(whole, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    REQUIRE(fd >= 0 && file_write_all(fd, content.data, content.size) && ftruncate(fd, (off_t)content.size) == 0);
}
