// Runs the call frame instructions of an FDE up to one address.
#pragma once

#include "common/stack/eh_frame.h"

struct unwind_rule cfi_rule(const struct unwind_tables *tables, const struct fde *fde, uint64_t address);
