// --fps: hidump-plugin.
#include "client/cli/record/sources.h"
#include "common/clock.h"
#include "common/units.h"
#include "proto/hidump.pb-c.h"

enum {
    FPS,
    BUDGET,
    VBLANK,
};

enum {
    RATES_PER_SECOND = 4
};

struct frame_flags {
    uint64_t budget;
    bool vblank;
};

static struct sonde_error *take_option(void *state, int option, const char *value)
{
    struct frame_flags *flags = state;
    flags->vblank |= option == VBLANK;
    if (option != BUDGET)
        return NULL;
    TRY(units_parse_duration(value, &flags->budget));
    return flags->budget ? NULL : sonde_error_create(SONDE_INVALID_ARGUMENT, "give a frame's time, such as 16.7ms");
}

static struct sonde_error *add_plugins(void *state, struct plan *plan)
{
    const struct frame_flags *flags = state;
    Pb__HidumpConfig config = PB__HIDUMP_CONFIG__INIT;
    config.report_fps = true;
    config.sections = RATES_PER_SECOND;
    config.budget_ns = flags->budget;
    config.vblank = flags->vblank;
    return plan_add_plugin(plan, "hidump-plugin", NS_PER_S, &config.base);
}

const struct source_family frames_family = {
    .help =
        "  --fps                 the target's frame marks and EGL or GLX swaps; without one, the displays' vblanks\n"
        "  --fps-budget TIME     how long a frame should take (default: as long as those before it)\n"
        "  --fps-vblank          the displays as well as the target\n",
    .options =
        (const struct option[]){
            { "fps", no_argument, NULL, FPS },
            { "fps-budget", required_argument, NULL, BUDGET },
            { "fps-vblank", no_argument, NULL, VBLANK },
            { 0 },
        },
    .state_size = sizeof(struct frame_flags),
    .take_option = take_option,
    .add_plugins = add_plugins,
};
