// hidump-plugin: frames, from marks, from the buffer swaps of EGL and GLX, and from the displays' vblank events.
#include <inttypes.h>
#include <sonde/trace.h>
#include <stdio.h>

#include "common/hash.h"
#include "common/text.h"
#include "plugins/agent/inbox.h"
#include "plugins/builtin.h"
#include "plugins/frames/series.h"
#include "plugins/frames/vblank.h"
#include "plugins/support/bridge.h"
#include "plugins/support/triggers.h"
#include "proto/hidump.pb-c.h"

enum {
    FIELD_FPS_EVENT = 1,
    FIELD_FRAMES = 1000,
    MAX_SECTIONS = 10,
    MAX_RUN = 256,
    MAX_CRTCS = 32,
    MAX_VBLANKS_AT_ONCE = 4096,
};

#define RING_SIZE (256 * KIB)

struct frames {
    struct inbox inbox;
    Pb__HidumpConfig *config;
    uint64_t rate_period;
    struct triggers triggers;

    // The frames that are not in the record yet. The inbox settles them before their thread goes away.
    Pb__FrameRun run;
    const struct series *run_series;
    uint64_t run_end, times[MAX_RUN], swaps[MAX_RUN];
    char run_name[SONDE_TRACE_MAX_TEXT + 1];

    struct vblank vblank;
    struct series_set displays;
    uint64_t next_sequences[MAX_CRTCS];
    bool has_vblanks;
};

static void settle(struct inbox *inbox)
{
    struct frames *frames = (struct frames *)inbox;
    if (frames->run.n_times)
        message_put(&inbox->out, FIELD_FRAMES, &frames->run.base);
    inbox->events += (uint32_t)frames->run.n_times;
    frames->run.n_times = frames->run.n_swap_ns = 0;
}

static void name_run(struct frames *frames, const struct series *series, struct bytes mark)
{
    char *name = frames->run_name;
    if (series->origin == FRAME_MARK)
        snprintf(name, sizeof frames->run_name, "%.*s", (int)mark.size, (const char *)mark.data);
    else if (series->origin == FRAME_DISPLAY)
        snprintf(name, sizeof frames->run_name, "CRTC %" PRIu64, series->key);
    else
        snprintf(name, sizeof frames->run_name, "%s %u", series->origin == FRAME_EGL ? "EGL surface" : "GLX drawable",
                 series->ordinal);
    text_repair_utf8(name, strlen(name));
}

static void judge(struct frames *frames, const struct letter *letter, const struct series *series)
{
    struct triggers *triggers = &frames->triggers;
    const Pb__ProgramThread *thread = letter->thread;
    struct trigger_task task = { 0 };
    if (thread)
        task = (struct trigger_task){ thread->pid, thread->tid, thread->process_name, thread->name };
    uint32_t rules = triggers_narrow(triggers, triggers_find(triggers, RULE_FRAME, frames->run_name), &task);
    if (series->began)
        triggers_judge_time(triggers, rules, frames->run_name, &task, series->began, letter->time, false);
}

static void add_frame(struct frames *frames, const struct letter *letter, const struct frame_message *frame,
                      struct bytes mark)
{
    struct series_set *set = letter->process;
    if (!set->next_rate)
        set->next_rate = letter->time + frames->rate_period;
    uint64_t key = frame->origin == FRAME_MARK ? hash_bytes(mark.data, mark.size) : frame->surface;
    const struct series *series = series_add(set, (enum frame_origin)frame->origin, key, letter->time);
    Pb__FrameRun *run = &frames->run;
    if (series != frames->run_series || series->number != run->first_number + run->n_times ||
        letter->time < frames->run_end || run->n_times == MAX_RUN)
        settle(&frames->inbox);
    if (!run->n_times) {
        name_run(frames, series, mark);
        run->thread = letter->thread;
        run->first_number = series->number;
        frames->run_series = series;
        frames->run_end = 0;
    }
    judge(frames, letter, series);
    run->times[run->n_times++] = letter->time - frames->run_end;
    frames->run_end = letter->time;
    if (frame->origin == FRAME_EGL || frame->origin == FRAME_GLX)
        run->swap_ns[run->n_swap_ns++] = frame->swap_ns;
}

static bool read_frame(struct inbox *inbox, const struct letter *letter)
{
    const struct frame_message *frame = (const void *)letter->body.data;
    size_t name_size = letter->body.size - sizeof *frame;
    if (letter->body.size < sizeof *frame || name_size > SONDE_TRACE_MAX_TEXT || frame->origin >= FRAME_DISPLAY)
        return false;
    if (letter->follows_loss)
        series_break(letter->process);
    add_frame((struct frames *)inbox, letter, frame, (struct bytes){ (const uint8_t *)frame->name, name_size });
    return true;
}

static void put_rate(struct inbox *inbox, Pb__ProgramThread *main_thread, void *process, uint64_t now)
{
    struct frames *frames = (struct frames *)inbox;
    struct series_set *set = process;
    if (!frames->config->report_fps || !set->next_rate || (now && now < set->next_rate))
        return;
    set->next_rate = now + frames->rate_period;
    Pb__FpsData data = PB__FPS_DATA__INIT;
    data.exact_fps = series_take_rate(set);
    if (!now && data.exact_fps == 0)
        return;
    uint64_t real = inbox->host->convert_time(inbox->host, now ? now : clock_boottime(), CLOCK_REALTIME);
    Pb__FpsData__TimeSpec time = PB__FPS_DATA__TIME_SPEC__INIT;
    time.tv_sec = (uint32_t)(real / NS_PER_S);
    time.tv_nsec = (uint32_t)(real % NS_PER_S);
    data.id = PB__FPS_DATA__CLOCK_ID__REALTIME;
    data.time = &time;
    data.fps = (uint32_t)MIN(data.exact_fps + 0.5, UINT32_MAX);
    data.process = main_thread;
    message_put(&inbox->out, FIELD_FPS_EVENT, &data.base);
    inbox->events++;
}

static void read_displays(struct inbox *inbox, uint64_t now)
{
    struct frames *frames = (struct frames *)inbox;
    struct vblank_event event;
    for (size_t i = 0; i < MAX_VBLANKS_AT_ONCE && vblank_next(&frames->vblank, &event); i++) {
        if (event.lost) {
            inbox->host->loss(inbox->host, event.lost);
            series_break(&frames->displays);
            continue;
        }
        // Several clients may be told of one vblank.
        if (event.crtc >= MAX_CRTCS || frames->next_sequences[event.crtc] == event.sequence + 1)
            continue;
        frames->next_sequences[event.crtc] = event.sequence + 1;
        frames->has_vblanks = true;
        add_frame(frames, &(struct letter){ .process = &frames->displays, .time = event.time },
                  &(struct frame_message){ .surface = event.crtc, .origin = FRAME_DISPLAY }, (struct bytes){ 0 });
    }
    settle(inbox);
    put_rate(inbox, NULL, &frames->displays, now);
    if (!now && frames->vblank.top_fd >= 0 && !frames->has_vblanks)
        inbox->host->note(inbox->host, "no vblank event was delivered: no display was drawn to");
}

static const struct inbox_kind kind = {
    .source = AGENT_FRAMES,
    .what = "frame timing",
    .library = "libsonde-frames.so",
    .needs = "use SONDE_FRAME, or swap buffers with EGL or GLX",
    .process_size = sizeof(struct series_set),
    .read = read_frame,
    .settle = settle,
    .review = put_rate,
    .poll = read_displays,
};

static void frames_stop(void *state)
{
    struct frames *frames = state;
    inbox_deinit(&frames->inbox);
    triggers_deinit(&frames->triggers);
    vblank_deinit(&frames->vblank);
    message_destroy(frames->config);
    free(frames);
}

static struct sonde_error *configure(struct frames *frames, struct bytes config)
{
    const struct sonde_host *host = frames->inbox.host;
    TRY(plugin_unpack_config(&pb__hidump_config__descriptor, config.data, config.size, &frames->config));
    if (frames->config->sections > MAX_SECTIONS)
        host->note(host, "sections is %u; the rate is sent %d times a second", frames->config->sections, MAX_SECTIONS);
    frames->rate_period = NS_PER_S / MIN(MAX(frames->config->sections, 1), MAX_SECTIONS);
    TRY(triggers_init(&frames->triggers, host, TRIGGER_ON(RULE_FRAME)));
    if (!host->is_targeted(host))
        return sonde_error_hint(vblank_open(&frames->vblank, host), "for a program's frames, name it as the target");
    if (frames->config->vblank)
        TRY(vblank_open(&frames->vblank, host));
    static const uint8_t nothing[1];
    return inbox_open(&frames->inbox, (struct bytes){ nothing, sizeof nothing }, RING_SIZE, true);
}

static int frames_prepare(const struct sonde_host *host, const void *config, size_t size, void **state)
{
    struct frames *frames = malloc(sizeof *frames);
    if (!frames)
        return plugin_status(host, sonde_error_no_memory());
    *frames = (struct frames){ { host, &kind }, .run = PB__FRAME_RUN__INIT, .vblank = VBLANK_CLOSED };
    frames->run.series = frames->run_name;
    frames->run.times = frames->times;
    frames->run.swap_ns = frames->swaps;
    struct sonde_error *err = configure(frames, (struct bytes){ config, size });
    if (err)
        frames_stop(TAKE(frames));
    *state = frames;
    return plugin_status(host, err);
}

static int frames_start(void *state)
{
    struct frames *frames = state;
    struct sonde_error *err = frames->vblank.top_fd >= 0 ? vblank_start(&frames->vblank) : NULL;
    return err ? plugin_status(frames->inbox.host, err) : inbox_start(state);
}

static int frames_probe(const struct sonde_host *host)
{
    SCOPED(vblank) vblank = VBLANK_CLOSED;
    AUTO(sonde_error) no_display = vblank_open(&vblank, host);
    if (no_display)
        host->note(host, "frames come from programs only: %s", no_display->message);
    return plugin_status(host, inbox_probe(&kind));
}

const struct sonde_plugin hidump_plugin = {
    PLUGIN_BUILTIN("hidump-plugin"),
    .summary = "Frame rates and times, from frame marks, EGL and GLX swaps, and vblank events",
    .probe = frames_probe,
    .prepare = frames_prepare,
    .start = frames_start,
    .run = inbox_run,
    .flush = inbox_flush,
    .stop = frames_stop,
};
