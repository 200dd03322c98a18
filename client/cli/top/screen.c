// The display for terminals: it takes the window over, draws frames and reads keys.
#include <errno.h>
#include <langinfo.h>
#include <locale.h>
#include <signal.h>

#include "client/cli/top/frame.h"
#include "client/cli/top/terminal.h"
#include "client/cli/top/top.h"
#include "common/loop.h"

// For what changes without a sample: the link's state, and being brought to the foreground.
#define TICK (500 * NS_PER_MS)
// How long the rest of an escape sequence may take, before it counts as the Esc key.
#define KEY_PATIENCE (50 * NS_PER_MS)
#define NOTE_TIME (10 * NS_PER_S)

static const int watched_signals[] = { SIGWINCH, SIGTSTP, SIGCONT };

struct screen {
    struct top *top;
    struct terminal terminal;
    struct canvas canvas;
    struct view view;
    struct buf frame, typed;
    uint64_t noted_at, drawn_at;
    struct event *input, *key_timer, *tick, *signals[COUNT_OF(watched_signals)];
};

static void release_terminal(struct screen *screen)
{
    if (screen->input)
        event_del(screen->input);
    terminal_release(&screen->terminal);
}

static struct sonde_error *draw(struct screen *screen)
{
    screen->drawn_at = clock_boottime();
    // Until the device has answered, ssh may need the terminal for a password.
    if (screen->top->feed.header)
        TRY(terminal_take(&screen->terminal));
    if (!screen->terminal.is_taken)
        return NULL;
    if (screen->input)
        event_add(screen->input, NULL);
    if (screen->drawn_at - screen->noted_at > NOTE_TIME)
        buf_clear(&screen->view.note);

    int width, height;
    terminal_size(&width, &height);
    TRY(canvas_reset(&screen->canvas, width, height));
    TRY(view_update(&screen->view));
    frame_draw(&screen->canvas, &screen->view);
    buf_clear(&screen->frame);
    canvas_render(&screen->canvas, &screen->frame);
    return screen->frame.failed ? sonde_error_no_memory() : terminal_show(&screen->terminal, buf_bytes(&screen->frame));
}

// Both of these may free `screen`.

static void draw_or_quit(struct screen *screen)
{
    struct sonde_error *err = draw(screen);
    if (err)
        top_quit(screen->top, err);
}

static void take_keys(struct screen *screen, bool is_all)
{
    struct bytes rest = buf_bytes(&screen->typed);
    struct sonde_error *err = NULL;
    for (struct key key; keys_next(&rest, is_all, &key) && !(err = view_update(&screen->view));) {
        if (key.code == KEY_REDRAW)
            terminal_invalidate(&screen->terminal);
        else
            view_press(&screen->view, key);
    }
    buf_consume(&screen->typed, screen->typed.size - rest.size);
    if (screen->typed.size)
        timer_set(screen->key_timer, KEY_PATIENCE);
    if (err || screen->view.wants_to_quit)
        top_quit(screen->top, err);
    else
        draw_or_quit(screen);
}

static void on_input(evutil_socket_t fd, short what, void *argument)
{
    struct screen *screen = argument;
    char bytes[256];
    ssize_t size = read(fd, bytes, sizeof bytes);
    if (size > 0) {
        buf_append(&screen->typed, bytes, (size_t)size);
        take_keys(screen, false);
    } else if (size == 0 || (errno != EINTR && errno != EAGAIN)) {
        top_quit(screen->top, NULL); // The terminal has gone.
    }
}

static void on_key_timer(evutil_socket_t fd, short what, void *screen)
{
    take_keys(screen, true);
}

static void on_tick(evutil_socket_t fd, short what, void *argument)
{
    struct screen *screen = argument;
    // While updates come, they do the drawing.
    if (!screen->terminal.is_taken || screen->view.note.size || feed_status(&screen->top->feed).state != LINK_LIVE ||
        clock_boottime() - screen->drawn_at > screen->top->feed.interval + TICK)
        draw_or_quit(screen);
}

static void suspend(struct screen *screen)
{
    release_terminal(screen);
    uint64_t before = clock_boottime();
    struct sigaction ours;
    sigaction(SIGTSTP, &(struct sigaction){ .sa_handler = SIG_DFL }, &ours);
    raise(SIGTSTP);
    sigaction(SIGTSTP, &ours, NULL);
    feed_resume(&screen->top->feed, clock_boottime() - before);
}

static void on_signal(evutil_socket_t number, short what, void *argument)
{
    struct screen *screen = argument;
    if (number == SIGTSTP)
        suspend(screen);
    else if (number == SIGCONT) // After a SIGSTOP, the shell has changed the terminal behind our back.
        release_terminal(screen);
    terminal_invalidate(&screen->terminal);
    if (number != SIGTSTP)
        draw_or_quit(screen);
}

static struct sonde_error *screen_open(struct top *top)
{
    struct screen *screen = top->state = calloc(1, sizeof *screen);
    if (!screen)
        return sonde_error_no_memory();
    screen->top = top;
    screen->view = (struct view){ .feed = &top->feed, .listing = &top->listing };
    const char *no_colour = getenv("NO_COLOR");
    screen->canvas.has_colour = !no_colour || !*no_colour;
    screen->canvas.has_unicode = setlocale(LC_CTYPE, "") && strcmp(nl_langinfo(CODESET), "UTF-8") == 0;

    for (size_t i = 0; i < COUNT_OF(watched_signals); i++) {
        if (!(screen->signals[i] = evsignal_new(top->base, watched_signals[i], on_signal, screen)))
            return sonde_error_no_memory();
        event_add(screen->signals[i], NULL);
    }
    if (isatty(STDIN_FILENO) &&
        !(screen->input = event_new(top->base, STDIN_FILENO, EV_READ | EV_PERSIST, on_input, screen)))
        return sonde_error_no_memory();
    screen->key_timer = evtimer_new(top->base, on_key_timer, screen);
    screen->tick = event_new(top->base, -1, EV_PERSIST, on_tick, screen);
    if (!screen->key_timer || !screen->tick)
        return sonde_error_no_memory();
    timer_set(screen->tick, TICK);
    return NULL;
}

static void screen_close(struct top *top)
{
    struct screen *screen = TAKE(top->state);
    if (!screen)
        return;
    terminal_deinit(&screen->terminal);
    for (size_t i = 0; i < COUNT_OF(screen->signals); i++)
        event_destroy(screen->signals[i]);
    event_destroy(screen->input);
    event_destroy(screen->key_timer);
    event_destroy(screen->tick);
    canvas_deinit(&screen->canvas);
    buf_deinit(&screen->view.note);
    buf_deinit(&screen->frame);
    buf_deinit(&screen->typed);
    free(screen);
}

static struct sonde_error *screen_show(struct top *top, bool is_update)
{
    return draw(top->state);
}

static void screen_note(struct top *top, const char *text)
{
    struct screen *screen = top->state;
    buf_clear(&screen->view.note);
    buf_append_string(&screen->view.note, text);
    screen->noted_at = clock_boottime();
}

const struct display screen_display = {
    .open = screen_open,
    .show = screen_show,
    .note = screen_note,
    .close = screen_close,
};
