// For the commands that take --rules.
#pragma once

#include "client/cli/cli.h"

DEFINE_AUTO(sonde_check)

// Reads a file of rules; "-" is stdin.
struct sonde_error *check_read_rules(const char *path, struct sonde_check **ret);
