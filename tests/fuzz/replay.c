// usage: replay TARGET [FILE...] [--quick FILE...]
// Gives each file to the target, without libFuzzer. Prints its name first, so that the last line names a culprit.
// Behind --quick, a trace gets only the report that the fuzzer would give it.
#include <stdio.h>

#include "common/file.h"
#include "tests/fuzz/fuzz.h"

int main(int argc, char **argv)
{
    const struct fuzz_target *target = fuzz_target_named(argv[1]);
    fuzz_is_thorough = true;
    for (int i = 2; i < argc; i++) {
        if (strcmp(argv[i], "--quick") == 0) {
            fuzz_is_thorough = false;
            continue;
        }
        printf("%s\n", argv[i]);
        fflush(stdout);
        SCOPED(buf) file = { 0 };
        REQUIRE(fuzz_accepts(file_read(AT_FDCWD, argv[i], 64 * MIB, &file)));
        AUTO_FREE uint8_t *copy = fuzz_copy(buf_bytes(&file));
        target->run((struct bytes){ copy, file.size });
    }
    return 0;
}
