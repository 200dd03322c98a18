// sonde top
#include "client/cli/top/top.h"

#include "client/cli/remote.h"
#include "client/cli/signals.h"
#include "client/cli/top/terminal.h"
#include "common/loop.h"

// For the device to confirm the end. Without that, its keep-alive removes the sessions.
#define FAREWELL_TIME (2 * NS_PER_S)

enum {
    OPTION_SORT = 256,
    OPTION_REVERSE,
    OPTION_FILTER,
    OPTION_LIMIT,
    OPTION_PLAIN,
};

static const struct option options[] = {
    REMOTE_OPTIONS,
    { "count", required_argument, NULL, 'n' },
    { "filter", required_argument, NULL, OPTION_FILTER },
    { "interval", required_argument, NULL, 'i' },
    { "limit", required_argument, NULL, OPTION_LIMIT },
    { "pid", required_argument, NULL, 'p' },
    { "plain", no_argument, NULL, OPTION_PLAIN },
    { "reverse", no_argument, NULL, OPTION_REVERSE },
    { "sort", required_argument, NULL, OPTION_SORT },
    { 0 },
};

static void close_display(struct top *top)
{
    const struct display *display = TAKE(top->display);
    if (display && display->close)
        display->close(top);
}

void top_quit(struct top *top, struct sonde_error *err)
{
    struct timeval patience = timeval_from_ns(FAREWELL_TIME);
    event_base_loopexit(top->base, &patience);
    close_display(top);
    if (top->error)
        sonde_error_destroy(err);
    else
        top->error = err;
    feed_stop(&top->feed, NULL);
}

static void on_changed(void *argument, bool is_update)
{
    struct top *top = argument;
    if (!top->display)
        return;
    struct sonde_error *err = top->display->show(top, is_update);
    if (top->display && (err || (is_update && ++top->updates == top->count)))
        top_quit(top, err);
}

static void on_note(void *argument, const char *text)
{
    struct top *top = argument;
    if (top->display)
        top->display->note(top, text);
}

static void on_ended(void *argument, struct sonde_error *err)
{
    struct top *top = argument;
    const struct sonde_link_info *link = sonde_client_info(top->feed.client);
    if (top->error)
        sonde_error_destroy(err);
    else
        top->error = link->transport == SONDE_PRIVATE ? err : sonde_error_wrap(err, "%s", link->label);
    event_base_loopbreak(top->base);
}

static void on_signal(evutil_socket_t number, short what, void *top)
{
    top_quit(top, NULL);
}

static struct sonde_error *start(struct top *top, struct ending_signals *signals)
{
    static const struct feed_callbacks callbacks = { .changed = on_changed, .note = on_note, .ended = on_ended };
    top->feed.callbacks = &callbacks;
    top->feed.context = top;
    TRY(ending_signals_watch(signals, top->base, on_signal, top));
    if (top->display->open)
        TRY(top->display->open(top));
    TRY(feed_start(&top->feed));
    feed_watch(&top->feed, (struct task_key){ .id = top->pid });
    return NULL;
}

static struct sonde_error *watch(struct top *top, struct remote *remote)
{
    TRY(remote_open(remote));
    top->base = remote->base;
    top->feed.client = remote->client;
    const struct sonde_link_info *link = sonde_client_info(remote->client);
    top->listing.has_our_users = link->transport == SONDE_PRIVATE || link->transport == SONDE_UNIX;

    SCOPED(ending_signals) signals = { 0 };
    if (!(top->error = start(top, &signals)))
        event_base_dispatch(top->base);
    close_display(top);
    feed_deinit(&top->feed);
    listing_deinit(&top->listing);
    return TAKE(top->error);
}

static struct sonde_error *take_option(struct top *top, int option, const char *value)
{
    uint64_t pid = 0;
    switch (option) {
    case 'i':
        return sonde_error_wrap(feed_parse_interval(value, &top->feed.interval), "--interval");
    case 'n':
        return sonde_error_wrap(units_parse_count(value, 1, UINT32_MAX, &top->count), "--count");
    case 'p':
        TRY(sonde_error_wrap(units_parse_count(value, 1, INT32_MAX, &pid), "--pid"));
        top->pid = (int32_t)pid;
        return NULL;
    case OPTION_SORT:
        return sonde_error_wrap(listing_parse_sort(value, &top->listing.sort), "--sort");
    case OPTION_REVERSE:
        top->listing.reversed = true;
        return NULL;
    case OPTION_FILTER:
        if (strlen(value) > LONGEST_FILTER)
            return sonde_error_create(SONDE_INVALID_ARGUMENT, "--filter takes at most %d bytes", LONGEST_FILTER);
        memcpy(top->listing.filter, value, strlen(value) + 1);
        return NULL;
    case OPTION_LIMIT:
        top->display = &plain_display;
        return sonde_error_wrap(units_parse_count(value, 1, UINT32_MAX, &top->limit), "--limit");
    default:
        top->display = &plain_display;
        return NULL;
    }
}

static int run(int argc, char **argv)
{
    SCOPED(remote) remote = { 0 };
    struct top top = {
        .feed.interval = NS_PER_S,
        .listing.sort = COLUMN_CPU,
        .display = terminal_is_usable() ? &screen_display : &plain_display,
    };
    for (int option; (option = cli_next_option(argc, argv, "i:n:p:", options)) != -1;) {
        struct sonde_error *err = NULL;
        if (!remote_take_option(&remote, option, optarg) && (err = take_option(&top, option, optarg)))
            return cli_usage_error(err);
    }
    if (optind < argc)
        return cli_usage("'%s' is not an option", argv[optind]);
    return cli_fail(watch(&top, &remote));
}

const struct command top_command = {
    .name = "top",
    .summary = "Watch a device live: CPU, memory, disk, network and processes",
    .help = "usage: sonde top [DEVICE] [OPTION...]\n\n"
            "In a terminal, ? lists the keys. Into a pipe or a file, it prints plain lines.\n\n"
            "  -i, --interval T      between updates (default: 1s)\n"
            "  -n, --count N         end after N updates\n"
            "  -p, --pid PID         list this process's threads\n"
            "  --sort COLUMN         cpu (default), memory, time, read, write, threads, pid, user, state or name\n"
            "  --reverse             in the opposite order\n"
            "  --filter TEXT         only names that contain it, and that pid or user\n"
            "  --plain               plain lines, even in a terminal\n"
            "  --limit N             plain lines, with only the first N of the list\n\n" REMOTE_HELP,
    .run = run,
};
