// What libFuzzer calls. SONDE_FUZZ_TARGET names the target.
#include <signal.h>

#include "tests/fuzz/fuzz.h"

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity);

static const struct fuzz_target *target;

// libFuzzer's own limit is on the wall clock, which means little on a busy machine. This signal makes it finish.
static void finish(int signal_number)
{
    raise(SIGUSR1);
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    signal(SIGXCPU, finish);
    target = fuzz_target_named(getenv("SONDE_FUZZ_TARGET"));
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    target->run((struct bytes){ data, size });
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
