// Sets of CPUs in the kernel's notation, such as "0,2-3".
#pragma once

#include "common/vec.h"

VEC_TYPE(cpu_list, uint32_t)

// These add to the list. False for malformed text, or when memory runs out.
bool cpu_list_parse(struct bytes text, struct cpu_list *list);
bool cpu_list_read(int dir_fd, const char *path, struct cpu_list *list);

bool cpu_list_has(const struct cpu_list *list, uint32_t cpu);
