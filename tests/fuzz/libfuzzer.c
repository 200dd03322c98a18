// What libFuzzer calls. SONDE_FUZZ_TARGET names the target.
#include <signal.h>
#include <stdio.h>

#include "common/file.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity);

void keep_input(void) __asm__("__ubsan_on_report");

static const struct fuzz_target *target;
static struct bytes input;
static const char *find_prefix = "";

// With UBSAN_OPTIONS=halt_on_error=0 one run reports each place once. libFuzzer keeps only what ends the run.
__attribute__((visibility("default"))) void keep_input(void)
{
    static unsigned count;
    AUTO_FREE char *path = NULL;
    REQUIRE(asprintf(&path, "%sundefined-%d-%u", find_prefix, getpid(), ++count) > 0);
    fuzz_accepts(file_replace(AT_FDCWD, path, input.data, input.size, 0644));
}

// libFuzzer's own limit is on the wall clock, which means little on a busy machine. This signal makes it finish.
static void finish(int signal_number)
{
    raise(SIGUSR1);
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    signal(SIGXCPU, finish);
    for (char **flag = *argv; *flag; flag++)
        if (strstr(*flag, "-artifact_prefix=") == *flag)
            find_prefix = strchr(*flag, '=') + 1;
    target = fuzz_target_named(getenv("SONDE_FUZZ_TARGET"));
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    target->run(input = (struct bytes){ data, size });
    return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed)
{
    SCOPED(buf) changed = { 0 };
    if (!target->mutate || !target->mutate((struct bytes){ data, size }, seed, LLVMFuzzerMutate, &changed) ||
        !changed.size || changed.size > capacity)
        return LLVMFuzzerMutate(data, size, capacity);
    memcpy(data, changed.data, changed.size);
    return changed.size;
}
