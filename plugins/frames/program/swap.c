// libsonde-frames.so: the buffer swaps of EGL and GLX. A frame ends when its swap returns.
#include <string.h>

#include "plugins/agent/runtime/hook.h"
#include "plugins/frames/message.h"

// One swap may be built on another, as in a wrapper library, and only the outer one counts.
static AGENT_THREAD_LOCAL unsigned depth;

static size_t compose(void *body, const void *event, const void *config)
{
    memcpy(body, event, sizeof(struct frame_message));
    return sizeof(struct frame_message);
}

// Gives 0 for a swap that is not recorded.
static uint64_t begin_swap(void)
{
    return depth++ == 0 && agent_is_wanted(AGENT_FRAMES) ? clock_boottime() : 0;
}

static unsigned end_swap(uint64_t start, enum frame_origin origin, uintptr_t surface, unsigned succeeded)
{
    depth--;
    if (start && succeeded) {
        struct frame_message frame = { surface, clock_boottime() - start, origin };
        agent_post(AGENT_FRAMES, sizeof frame, compose, &frame);
    }
    return succeeded;
}

AGENT_HOOK(void, glXSwapBuffers, (void *display, unsigned long drawable), (display, drawable))
{
    uint64_t start = begin_swap();
    real(display, drawable);
    end_swap(start, FRAME_GLX, drawable, true);
}

AGENT_HOOK(unsigned, eglSwapBuffers, (void *display, void *surface), (display, surface))
{
    uint64_t start = begin_swap();
    return end_swap(start, FRAME_EGL, (uintptr_t)surface, real(display, surface));
}

#define HOOK_DAMAGE(name)                                                                                              \
    AGENT_HOOK(unsigned, name, (void *display, void *surface, const int32_t *boxes, int32_t count),                    \
               (display, surface, boxes, count))                                                                       \
    {                                                                                                                  \
        uint64_t start = begin_swap();                                                                                 \
        return end_swap(start, FRAME_EGL, (uintptr_t)surface, real(display, surface, boxes, count));                   \
    }

HOOK_DAMAGE(eglSwapBuffersWithDamageEXT)
HOOK_DAMAGE(eglSwapBuffersWithDamageKHR)

#define HOOK_LOOKUP(name)                                                                                              \
    AGENT_HOOK(void *, name, (const char *wanted), (wanted))                                                           \
    {                                                                                                                  \
        return hook_wrap(wanted, real(wanted));                                                                        \
    }

HOOK_LOOKUP(eglGetProcAddress)
HOOK_LOOKUP(glXGetProcAddress)
HOOK_LOOKUP(glXGetProcAddressARB)

struct hook *const hooks[] = {
    &eglGetProcAddress_hook,
    &eglSwapBuffers_hook,
    &eglSwapBuffersWithDamageEXT_hook,
    &eglSwapBuffersWithDamageKHR_hook,
    &glXGetProcAddress_hook,
    &glXGetProcAddressARB_hook,
    &glXSwapBuffers_hook,
    NULL,
};

__attribute__((constructor)) static void start_with_program(void)
{
    agent_start(AGENT_FRAMES);
}
