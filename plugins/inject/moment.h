// Decides whether a stopped thread can call dlopen() where it stands: it must hold no lock of the allocator or the
// loader, and have a stack to spare.
#pragma once

#include "plugins/inject/image.h"
#include "plugins/inject/tracee.h"

// NULL if it can. Otherwise what speaks against it, to follow "its threads were".
const char *moment_objection(struct image *image, struct space_unwinder *unwinder, const struct tracee *tracee);

// For space_unwinder_create(). It marks the files that are missing as wanted.
mapping_file_fn moment_file_of;
