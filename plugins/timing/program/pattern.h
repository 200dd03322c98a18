// Matching the names of functions, without the allocations of fnmatch() and of a demangler.
#pragma once

#include "common/base.h"

// `*` stands for any text and `?` for any byte.
bool pattern_matches(const char *pattern, const char *text);

// A C++ symbol's qualified name, such as "ns::Box::open", without parameters. Template arguments end it with "<>".
// False if the symbol is not mangled.
bool pattern_plain_name(const char *symbol, char *name, size_t capacity);
