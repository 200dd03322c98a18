#include "plugins/builtin.h"

const struct sonde_plugin *const builtin_plugins[] = {
    NULL,
};
