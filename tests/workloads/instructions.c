// Decodes the first instruction on each line of "ADDRESS HEXBYTES". usage: instructions MACHINE
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "plugins/probe/instruction.h"

int main(int argc, char **argv)
{
    static const char *const names[] = {
        [FLOW_UNKNOWN] = "unknown",        [FLOW_ON] = "on",         [FLOW_BRANCH] = "branch", [FLOW_JUMP] = "jump",
        [FLOW_INDIRECT_JUMP] = "indirect", [FLOW_RETURN] = "return",
    };
    enum stack_arch arch = strcmp(argv[argc - 1], "aarch64") == 0 ? STACK_ARCH_ARM64 : STACK_ARCH_X86_64;
    for (char line[128], *digits; fgets(line, sizeof line, stdin);) {
        uint8_t bytes[sizeof line / 2] = { 0 };
        uint64_t address = strtoull(line, &digits, 16), target = 0;
        for (size_t i = 0; digits[1 + 2 * i] > ' '; i++)
            bytes[i] = (uint8_t)strtoul((char[]){ digits[1 + 2 * i], digits[2 + 2 * i], 0 }, NULL, 16);
        struct cursor code = cursor_at(&(struct unwind_section){ bytes, sizeof bytes, address }, address);
        enum flow flow = instruction_take(arch, &code, &target);
        printf("%s %" PRIu64 " %" PRIx64 "\n", names[flow], code.address - address,
               flow == FLOW_BRANCH || flow == FLOW_JUMP ? target : 0);
    }
    return 0;
}
