// Rules for 32-bit ARM where exidx has none that holds: in prologues, in epilogues and in code without tables.
//
// It follows one path forward from the address and keeps count of the stack, until the function returns or until it
// makes a call at which the tables hold.
#pragma once

#include "common/stack/rule.h"

struct unwind_rule arm_path_rule(const struct unwind_tables *tables, uint64_t address, enum unwind_place place);
