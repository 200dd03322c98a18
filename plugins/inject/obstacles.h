// What keeps a process from being attached to, in words that say what to do about it.
#pragma once

#include "plugins/inject/image.h"

// Before it is touched: a static, setuid, foreign, stopped or traced process.
struct sonde_error *obstacles_check_process(const struct image *image);

// Whether it can see and read the library.
struct sonde_error *obstacles_check_library(const struct image *image, const char *path);

// Adds the likely cause to the kernel's refusal of ptrace or of /proc/PID/mem. Passes anything else through.
struct sonde_error *obstacles_explain(const struct image *image, struct sonde_error *err);
