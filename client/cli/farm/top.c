// sonde farm top: a row for each device, live.
#include <errno.h>

#include "client/cli/farm/fleet.h"
#include "client/cli/signals.h"
#include "client/cli/top/feed.h"
#include "client/cli/top/terminal.h"

// How long the first table waits for slow devices, and the end for their goodbyes.
#define PATIENCE (2 * NS_PER_S)
#define RETRY_PERIOD (5 * NS_PER_S)

static const char help[] =
    "usage: sonde farm top [NAME...] [DEVICES] [OPTION...]\n"
    "\n"
    "Shows a row for each device until Ctrl-C: those in trouble first, then by CPU load. In a terminal the table is\n"
    "redrawn; otherwise each update is printed. Disk and network are bytes a second.\n"
    "\n"
    "  -i, --interval T      between updates (default: 1s)\n"
    "  -n, --count N         end after N updates\n"
    "  --format FORMAT       table, csv or json\n"
    "\n" FLEET_HELP;

struct row {
    struct board *board;
    struct member *member;
    struct feed feed;
    bool is_running, has_rates;
    struct sonde_error *error; // Why it has last ended. It stays until there are rates again.
    uint64_t ended_at;
};

struct board {
    struct fleet fleet;
    uint64_t interval, count;
    enum sheet_format format;

    VEC(struct row *) rows;
    struct event *tick, *dial;
    struct ending_signals signals;
    uint64_t updates;
    size_t running;
    bool is_quitting, has_seen_any;
    struct sonde_error *error;
};

static void board_deinit(struct board *board)
{
    VEC_EACH(row, &board->rows) {
        feed_deinit(&(*row)->feed);
        sonde_error_destroy((*row)->error);
        free(*row);
    }
    vec_deinit(&board->rows);
    ending_signals_deinit(&board->signals);
    event_destroy(board->tick);
    event_destroy(board->dial);
    fleet_deinit(&board->fleet);
}

static void hurry_first_table(struct board *board)
{
    VEC_EACH(row, &board->rows)
        if (board->updates || (!(*row)->has_rates && !(*row)->error))
            return;
    timer_set(board->tick, 0);
}

static void on_changed(void *argument, bool is_update)
{
    struct row *row = argument;
    if (!is_update || row->has_rates)
        return;
    row->has_rates = row->board->has_seen_any = true;
    sonde_error_destroy(TAKE(row->error));
    hurry_first_table(row->board);
}

static void on_ended(void *argument, struct sonde_error *err)
{
    struct row *row = argument;
    struct board *board = row->board;
    sonde_error_destroy(row->error);
    row->error = err;
    row->ended_at = clock_boottime();
    row->is_running = row->has_rates = false;
    if (!--board->running && board->is_quitting)
        event_base_loopbreak(board->fleet.base);
    else if (!board->is_quitting)
        hurry_first_table(board);
}

static void start_row(struct row *row)
{
    static const struct feed_callbacks callbacks = { .changed = on_changed, .ended = on_ended };
    feed_deinit(&row->feed);
    row->feed = (struct feed){ row->member->client, row->board->interval, &callbacks, row };
    row->is_running = true;
    row->board->running++;
    struct sonde_error *err = row->member->unusable ? sonde_error_copy(row->member->unusable) : feed_start(&row->feed);
    if (err)
        on_ended(row, err);
}

// Those that have not begun, or have ended a while ago.
static void start_rows(evutil_socket_t fd, short what, void *argument)
{
    struct board *board = argument;
    VEC_EACH(row, &board->rows) {
        bool may_retry = board->updates && clock_boottime() - (*row)->ended_at > RETRY_PERIOD;
        if ((*row)->is_running || ((*row)->ended_at && !may_retry))
            continue;
        if (!member_take_turn((*row)->member)) {
            timer_set(board->dial, DIAL_PERIOD);
            return;
        }
        // A script that asks for so many tables wants figures in them, also of the last device to be dialled.
        if (board->count && !board->updates)
            timer_set(board->tick, board->interval + board->fleet.timeout);
        start_row(*row);
    }
}

static void quit(evutil_socket_t number, short what, void *argument)
{
    struct board *board = argument;
    struct timeval patience = timeval_from_ns(board->running && !board->is_quitting ? PATIENCE : 0);
    event_base_loopexit(board->fleet.base, &patience);
    event_del(board->tick);
    event_del(board->dial);
    board->is_quitting = true;
    VEC_EACH(row, &board->rows)
        if ((*row)->is_running)
            feed_stop(&(*row)->feed, NULL);
}

static const char *state_of(const struct row *row)
{
    static const char *const words[] = { [LINK_LIVE] = "ok", [LINK_STALLED] = "stalled", [LINK_DOWN] = "redialling" };
    return row->error ? failure_word(row->error) : row->has_rates ? words[feed_status(&row->feed).state] : "waiting";
}

// Old figures would pass for present ones.
static const struct model *model_of(const struct row *row)
{
    static const struct model empty;
    return strcmp(state_of(row), "ok") == 0 ? &row->feed.model : &empty;
}

static double rank_of(const struct row *row)
{
    double load = history_at(&model_of(row)->cpu, 0);
    return isnan(load) ? INFINITY : load;
}

static int compare_rows(const void *a, const void *b)
{
    const struct row *left = *(struct row *const *)a, *right = *(struct row *const *)b;
    if (rank_of(left) != rank_of(right))
        return rank_of(left) > rank_of(right) ? -1 : 1;
    return strcmp(left->member->entry->name, right->member->entry->name);
}

static void print_figure(struct sheet *sheet, double value, bool is_size)
{
    if (!(value >= 0 && value < 1e18))
        sheet_null(sheet);
    else if (is_size)
        sheet_size(sheet, (int64_t)value);
    else
        sheet_percent(sheet, value);
}

static void print_row(struct sheet *sheet, const struct row *row)
{
    const struct model *model = model_of(row);
    const struct task *busiest = NULL;
    VEC_EACH(task, &model->processes.now)
        busiest = task->cpu > (busiest ? busiest->cpu : 0) ? task : busiest;
    sheet_string(sheet, row->member->entry->name);
    sheet_string(sheet, state_of(row));
    print_figure(sheet, history_at(&model->cpu, 0), false);
    print_figure(sheet, history_at(&model->memory_used, 0), false);
    print_figure(sheet, history_at(&model->disk.in, 0) + history_at(&model->disk.out, 0), true);
    print_figure(sheet, history_at(&model->network.in, 0) + history_at(&model->network.out, 0), true);
    sheet_string(sheet, busiest ? busiest->name : NULL);
    sheet_string(sheet, row->error ? row->error->message : NULL);
}

static struct sonde_error *print_table(struct board *board)
{
    bool redraws = board->format == SHEET_TABLE && terminal_is_usable();
    size_t shown = board->rows.count;
    if (redraws) {
        int width, height;
        terminal_size(&width, &height);
        shown = MIN(shown, (size_t)MAX(height - 3, 1));
        fputs("\x1b[H\x1b[J\x1b[?7l", stdout); // Home, erase, and cut long lines.
    }
    vec_sort(&board->rows, compare_rows);
    SCOPED(sheet) sheet = { .out = stdout, .format = board->format };
    sheet_begin(&sheet, NULL, NULL,
                SHEET_COLUMNS("name", "state", "cpu", "memory", "disk", "network", "busiest", "error"));
    for (size_t i = 0; i < shown; i++)
        print_row(&sheet, board->rows.items[i]);
    struct sonde_error *err = sheet_finish(&sheet);
    if (shown < board->rows.count)
        printf("and %zu more\n", board->rows.count - shown);
    fputs(redraws ? "\x1b[?7h" : board->format == SHEET_JSON ? "" : "\n", stdout);
    fflush(stdout);
    return err;
}

static void on_tick(evutil_socket_t fd, short what, void *argument)
{
    struct board *board = argument;
    timer_set(board->tick, board->interval);
    board->error = print_table(board);
    if (++board->updates == board->count || board->error) {
        quit(0, 0, board);
        return;
    }
    start_rows(0, 0, board);
}

static struct sonde_error *watch(struct board *board)
{
    TRY(fleet_open(&board->fleet));
    TRY(ending_signals_watch(&board->signals, board->fleet.base, quit, board));
    if (!(board->tick = evtimer_new(board->fleet.base, on_tick, board)) ||
        !(board->dial = evtimer_new(board->fleet.base, start_rows, board)))
        return sonde_error_no_memory();
    VEC_EACH(member, &board->fleet.members) {
        struct row *row = calloc(1, sizeof *row);
        if (!row || !vec_push(&board->rows, row)) {
            free(row);
            return sonde_error_no_memory();
        }
        row->board = board;
        row->member = member;
    }
    timer_set(board->tick, board->interval + PATIENCE);
    start_rows(0, 0, board);
    event_base_dispatch(board->fleet.base);
    // A reader such as `head` has seen enough.
    if (board->error && board->error->errno_value == EPIPE) {
        sonde_error_destroy(TAKE(board->error));
        clearerr(stdout);
    }
    if (!board->error && board->updates && !board->has_seen_any)
        return sonde_error_create(SONDE_UNAVAILABLE, "no device has sent figures");
    return TAKE(board->error);
}

static int run(int argc, char **argv)
{
    static const struct option options[] = {
        FLEET_OPTIONS,
        { "count", required_argument, NULL, 'n' },
        { "format", required_argument, NULL, 'f' },
        { "interval", required_argument, NULL, 'i' },
        { 0 },
    };
    SCOPED(board) board = { .interval = NS_PER_S };
    for (int option; (option = cli_next_option(argc, argv, "i:n:", options)) != -1;) {
        struct sonde_error *err = NULL;
        if (option == 'i')
            err = sonde_error_wrap(feed_parse_interval(optarg, &board.interval), "--interval");
        else if (option == 'n')
            err = sonde_error_wrap(units_parse_count(optarg, 1, UINT32_MAX, &board.count), "--count");
        else if (!fleet_take_option(&board.fleet, option, optarg))
            err = sheet_parse_format(optarg, &board.format);
        if (err)
            return cli_usage_error(err);
    }
    for (int i = optind; i < argc; i++)
        fleet_take_option(&board.fleet, FLEET_OPTION_DEVICE, argv[i]);
    return cli_fail(watch(&board));
}

const struct command farm_top_command = {
    .name = "farm top",
    .summary = "Watch the devices live, a row each",
    .help = help,
    .run = run,
};
