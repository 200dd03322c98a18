// The vblank events that DRM delivers to its clients, as it does for each page flip, through a tracepoint.
//
// Asking /dev/dri for them instead would keep the interrupt on, give the refresh rate whatever is drawn, and could make
// sonded the master of a display.
#pragma once

#include <sonde/plugin.h>

#include "plugins/ftrace/instance.h"

struct vblank {
    int top_fd, pipe_fd;
    struct instance instance;
    char text[4096];
    size_t size, used;
};

struct vblank_event {
    uint64_t time;
    uint64_t crtc, sequence;
    uint64_t lost; // If it is not 0, the kernel has dropped that many, and the rest is unset.
};

#define VBLANK_CLOSED ((struct vblank){ .top_fd = -1, .pipe_fd = -1, .instance.fd = -1 })

// Checks that the device and the client can have the events.
struct sonde_error *vblank_open(struct vblank *vblank, const struct sonde_host *host);
struct sonde_error *vblank_start(struct vblank *vblank);
void vblank_deinit(struct vblank *vblank);

// Never waits. False if there is none now.
bool vblank_next(struct vblank *vblank, struct vblank_event *ret);
