// In libsonde-trace.so: frame marks, for hidump-plugin.
#include "plugins/frames/program/mark.h"

#include <sonde/trace.h>
#include <string.h>

#include "plugins/agent/runtime/agent.h"
#include "plugins/frames/message.h"

// Open at first, as sonde_trace_gate is.
const uint32_t *sonde_frame_gate = &(const uint32_t){ 1 };

static size_t compose(void *body, const void *event, const void *config)
{
    const struct bytes *name = event;
    struct frame_message *frame = body;
    *frame = (struct frame_message){ .origin = FRAME_MARK };
    if (name->size)
        memcpy(frame->name, name->data, name->size);
    return sizeof *frame + name->size;
}

void frame_mark_post(struct bytes name)
{
    agent_post(AGENT_FRAMES, sizeof(struct frame_message) + name.size, compose, &name);
}

__attribute__((constructor)) static void start_with_program(void)
{
    agent_start(AGENT_FRAMES);
    sonde_frame_gate = (const uint32_t *)&agent_door->calls[AGENT_FRAMES];
}
