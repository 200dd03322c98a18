#include "client/cli/top/listing.h"

#include <ctype.h>
#include <pwd.h>

const struct column columns[COLUMN_COUNT] = {
    [COLUMN_PID] = { "pid", "PID", 7, 24, .for_threads = true },
    [COLUMN_USER] = { "user", "USER", 8, 60, .is_text = true },
    [COLUMN_STATE] = { "state", "S", 1, 44, .is_text = true, .for_threads = true },
    [COLUMN_THREADS] = { "threads", "THR", 4, 70, .largest_first = true },
    [COLUMN_CPU] = { "cpu", "CPU%", 5, 12, .largest_first = true, .for_threads = true },
    [COLUMN_SHARE] = { NULL, "MEM%", 5, 96, .largest_first = true },
    [COLUMN_MEMORY] = { "memory", "RSS", 6, 34, .largest_first = true },
    [COLUMN_READ] = { "read", "READ/s", 7, 80, .largest_first = true },
    [COLUMN_WRITE] = { "write", "WRITE/s", 8, 80, .largest_first = true },
    [COLUMN_TIME] = { "time", "TIME", 8, 52, .largest_first = true, .for_threads = true },
    [COLUMN_NAME] = { "name", "NAME", 0, 0, .is_text = true, .for_threads = true },
};

void listing_deinit(struct listing *listing)
{
    vec_deinit(&listing->rows);
    vec_deinit(&listing->users);
}

struct sonde_error *listing_parse_sort(const char *word, enum column_id *ret)
{
    SCOPED(buf) words = { 0 };
    for (enum column_id column = 0; column < COLUMN_COUNT; column++) {
        if (!columns[column].word)
            continue;
        if (strcmp(word, columns[column].word) == 0) {
            *ret = column;
            return NULL;
        }
        buf_printf(&words, "%s%s", words.size ? ", " : "", columns[column].word);
    }
    return sonde_error_create(SONDE_INVALID_ARGUMENT, "there is no column '%s'; choose from %s", word,
                              buf_string(&words));
}

bool listing_has_column(const struct listing *listing, enum column_id column)
{
    return !listing->of_threads || columns[column].for_threads;
}

const char *listing_heading(const struct listing *listing, enum column_id column)
{
    return column == COLUMN_PID && listing->of_threads ? "TID" : columns[column].heading;
}

enum column_id listing_order(const struct listing *listing)
{
    return listing_has_column(listing, listing->sort) ? listing->sort : COLUMN_CPU;
}

static struct units_text user_name(struct listing *listing, uint32_t uid)
{
    if (!listing->has_our_users)
        return uid ? figure_printf("%u", uid) : figure_printf("root");
    VEC_EACH(user, &listing->users)
        if (user->uid == uid)
            return user->name;
    const struct passwd *entry = getpwuid(uid);
    struct user_name user = { uid, entry ? figure_printf("%s", entry->pw_name) : figure_printf("%u", uid) };
    (void)vec_push(&listing->users, user); // Without memory it is looked up again.
    return user.name;
}

double listing_value(const struct listing *listing, const struct task *task, enum column_id column)
{
    const double values[COLUMN_COUNT] = {
        [COLUMN_PID] = task->key.id,
        [COLUMN_USER] = NAN,
        [COLUMN_STATE] = task->state,
        [COLUMN_THREADS] = task->threads,
        [COLUMN_CPU] = task->cpu,
        [COLUMN_SHARE] =
            listing->memory_total ? 100 * (double)task->resident_bytes / (double)listing->memory_total : NAN,
        [COLUMN_MEMORY] = (double)task->resident_bytes,
        [COLUMN_READ] = task->read_rate,
        [COLUMN_WRITE] = task->write_rate,
        [COLUMN_TIME] = (double)task->cpu_ms,
        [COLUMN_NAME] = NAN,
    };
    return values[column];
}

struct units_text listing_cell(struct listing *listing, const struct task *task, enum column_id column)
{
    double value = listing_value(listing, task, column);
    switch (column) {
    case COLUMN_USER:
        return user_name(listing, task->uid);
    case COLUMN_STATE:
        return figure_printf("%c", isalpha((uint8_t)task->state) ? task->state : '?');
    case COLUMN_CPU:
    case COLUMN_SHARE:
        return figure_percent(value);
    case COLUMN_MEMORY:
    case COLUMN_READ:
    case COLUMN_WRITE:
        return figure_size(value);
    case COLUMN_TIME:
        return figure_cpu_time(task->cpu_ms);
    default:
        return figure_printf("%.0f", value);
    }
}

static int compare_numbers(double a, double b)
{
    return (a > b) - (a < b);
}

static int compare_rows(const void *left, const void *right, void *argument)
{
    struct listing *listing = argument;
    const struct task *a = *(const struct task *const *)left, *b = *(const struct task *const *)right;
    enum column_id column = listing_order(listing);
    double x = listing_value(listing, a, column), y = listing_value(listing, b, column);
    // What is unknown comes last in either direction.
    if (!isnan(x) != !isnan(y))
        return isnan(x) ? 1 : -1;
    int order = compare_numbers(x, y);
    if (column == COLUMN_NAME)
        order = strcasecmp(a->name, b->name);
    else if (column == COLUMN_USER)
        order = strcmp(user_name(listing, a->uid).text, user_name(listing, b->uid).text);
    if (order)
        return columns[column].largest_first != listing->reversed ? -order : order;
    // Most tasks are idle, and of those the ones that have worked are the more interesting.
    order = compare_numbers((double)b->cpu_ms, (double)a->cpu_ms);
    return order && column == COLUMN_CPU ? order : compare_numbers(a->key.id, b->key.id);
}

static bool matches(struct listing *listing, const struct task *task)
{
    const char *filter = listing->filter;
    return strcasestr(task->name, filter) || strcmp(listing_cell(listing, task, COLUMN_PID).text, filter) == 0 ||
           (!listing->of_threads && strcmp(user_name(listing, task->uid).text, filter) == 0);
}

struct sonde_error *listing_update(struct listing *listing, const struct model *model, bool of_threads)
{
    listing->of_threads = of_threads;
    listing->memory_total = model->memory.total;
    listing->rows.count = 0;
    VEC_EACH(task, of_threads ? &model->threads.now : &model->processes.now)
        if (matches(listing, task) && !vec_push(&listing->rows, task))
            return sonde_error_no_memory();
    if (listing->rows.count)
        qsort_r(listing->rows.items, listing->rows.count, sizeof(void *), compare_rows, listing);
    return NULL;
}
