#include "plugins/frames/vblank.h"

#include "plugins/support/tracefs.h"

#define EVENT "drm_vblank_event_delivered"
#define EVENT_FOLDER "events/drm/" EVENT

struct sonde_error *vblank_open(struct vblank *vblank, const struct sonde_host *host)
{
    if (!host->has_system_grant(host))
        return sonde_error_create(SONDE_PERMISSION_DENIED, "vblank events show the whole display, which takes the "
                                                           "'system' grant that an admin has");
    TRY(tracefs_open(host->root, &vblank->top_fd));
    if (!tracefs_has(vblank->top_fd, EVENT_FOLDER))
        return sonde_error_create(SONDE_FAILED_PRECONDITION,
                                  "there are no vblank events, because the kernel has no DRM driver loaded");
    return NULL;
}

struct sonde_error *vblank_start(struct vblank *vblank)
{
    TRY(instance_init(&vblank->instance, vblank->top_fd, 0));
    int fd = vblank->instance.fd;
    TRY(tracefs_write(fd, "trace_clock", "boot"));
    TRY(tracefs_write(fd, "buffer_size_kb", "64"));
    // An instance inherits the options of the top level, which anybody may have changed.
    static const char *const options[] = { "noraw", "nohex", "nobin", "nolatency-format", "context-info" };
    for (size_t i = 0; i < COUNT_OF(options); i++)
        TRY(tracefs_write(fd, "trace_options", options[i]));
    if ((vblank->pipe_fd = openat(fd, "trace_pipe", O_RDONLY | O_NONBLOCK | O_CLOEXEC)) < 0)
        return sonde_error_errno("open the pipe of vblank events");
    return tracefs_write(fd, EVENT_FOLDER "/enable", "1");
}

void vblank_deinit(struct vblank *vblank)
{
    close_fd(&vblank->pipe_fd);
    instance_deinit(&vblank->instance);
    close_fd(&vblank->top_fd);
}

static bool number_after(const char *text, const char *label, uint64_t *ret)
{
    const char *found = strstr(text, label);
    if (found)
        *ret = strtoull(found + strlen(label), NULL, 10);
    return found;
}

// "  <idle>-0  [001] d.h2. 5021.350021: drm_vblank_event_delivered: file=00000000a1b2c3d4, crtc=0, seq=301260"
static bool parse(const char *line, struct vblank_event *ret)
{
    *ret = (struct vblank_event){ 0 };
    const char *name = strstr(line, ": " EVENT ": "), *stamp = name;
    if (!name)
        return number_after(line, " [LOST ", &ret->lost) && (ret->lost = MAX(ret->lost, 1));
    while (stamp > line && stamp[-1] != ' ')
        stamp--;
    char *point;
    ret->time = strtoull(stamp, &point, 10) * NS_PER_S;
    ret->time += strtoull(point + 1, NULL, 10) * NS_PER_US;
    return *point == '.' && number_after(name, "crtc=", &ret->crtc) && number_after(name, "seq=", &ret->sequence);
}

static bool refill(struct vblank *vblank)
{
    size_t kept = (vblank->size - vblank->used) % sizeof vblank->text; // A line that fills it is none of ours.
    memmove(vblank->text, vblank->text + vblank->used, kept);
    ssize_t size = read(vblank->pipe_fd, vblank->text + kept, sizeof vblank->text - kept);
    vblank->used = 0;
    vblank->size = kept + (size_t)MAX(size, 0);
    return size > 0;
}

bool vblank_next(struct vblank *vblank, struct vblank_event *ret)
{
    while (vblank->pipe_fd >= 0) {
        char *line = vblank->text + vblank->used, *end = memchr(line, '\n', vblank->size - vblank->used);
        if (!end && !refill(vblank))
            break;
        if (!end)
            continue;
        *end = '\0';
        vblank->used += (size_t)(end - line) + 1;
        if (parse(line, ret))
            return true;
    }
    return false;
}
