// C++ and Rust symbols as their source spells them.
#pragma once

#include "common/buf.h"

// Replaces the contents of `out`. False if the symbol is not mangled, is damaged, or would grow beyond reason.
bool demangle(const char *symbol, struct buf *out);
