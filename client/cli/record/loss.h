// What `sonde record` says about lost events, with the remedy for the place where they were lost.
#pragma once

#include <sonde/recording.h>

void loss_warn(const struct sonde_recording *recording);
