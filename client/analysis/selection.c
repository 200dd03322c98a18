#include "client/analysis/selection.h"

#include "client/analysis/track/tasks.h"
#include "common/units.h"

enum {
    COMM_LENGTH = 15 // The kernel keeps no more of a name.
};

enum match {
    MATCH_NUMBER,
    MATCH_NAME,
    MATCH_PART,
    MATCH_SHORTENED,
    MATCH_KINDS,
};

void selection_deinit(struct selection *selection)
{
    free(selection->processes);
    free(selection->threads);
}

static bool matches(enum match how, const char *wanted, int64_t number, const char *name)
{
    if (how == MATCH_NUMBER) {
        char *end;
        return strtoll(wanted, &end, 10) == number && end != wanted && !*end;
    }
    if (!name || how != MATCH_SHORTENED)
        return name && (how == MATCH_NAME ? strcmp(name, wanted) == 0 : strcasestr(name, wanted) != NULL);
    size_t length = strlen(wanted);
    return length > COMM_LENGTH && strlen(name) == COMM_LENGTH &&
           (strncasecmp(name, wanted, COMM_LENGTH) == 0 || strcasecmp(name, wanted + length - COMM_LENGTH) == 0);
}

// Both tables have their number and name in the same columns. `chosen` comes in as the candidates.
static struct sonde_error *choose(const struct trace *trace, const struct table *table, const char *wanted,
                                  bool *chosen)
{
    _Static_assert((int)PROCESS_PID == THREAD_TID && (int)PROCESS_NAME == THREAD_NAME, "one loop reads both tables");
    struct nearest nearest = { .wanted = wanted };
    for (enum match how = 0; how < MATCH_KINDS; how++) {
        row_id first = NO_ROW;
        TABLE_EACH(row, table) {
            const char *name = strings_get(&trace->strings, table_get_text(table, row, THREAD_NAME));
            if (chosen[row] && name && how == MATCH_SHORTENED)
                nearest_offer(&nearest, name);
            bool match = chosen[row] && matches(how, wanted, table_get(table, row, THREAD_TID), name);
            first = match ? MIN(first, row) : first;
            chosen[row] = first == NO_ROW ? chosen[row] : match;
        }
        if (first != NO_ROW) {
            memset(chosen, 0, first);
            return NULL;
        }
    }
    struct sonde_error *err = sonde_error_create(SONDE_NOT_FOUND, "no %s matches '%s'", table->spec->name, wanted);
    if (nearest_is_close(&nearest))
        return sonde_error_hint(err, "did you mean '%s'?", nearest.best);
    return sonde_error_hint(err, "'sonde sql FILE \"SELECT * FROM threads\"' lists them");
}

static struct sonde_error *choose_tasks(struct selection *selection, const struct selection_options *options)
{
    const struct trace *trace = selection->trace;
    const struct table *processes = &trace->tasks->processes, *threads = &trace->tasks->threads;
    if (!(selection->processes = malloc(processes->count)) || !(selection->threads = malloc(threads->count)))
        return sonde_error_no_memory();
    memset(selection->processes, true, processes->count);
    if (options->process)
        TRY(choose(trace, processes, options->process, selection->processes));
    TABLE_EACH(itid, threads)
        selection->threads[itid] =
            !options->process || selection_has_process(selection, row_cell(tasks_process_of(trace, itid)));
    if (!options->thread)
        return NULL;
    TRY(choose(trace, threads, options->thread, selection->threads));
    memset(selection->processes, false, processes->count);
    TABLE_EACH(itid, threads)
        if (selection->threads[itid] && tasks_process_of(trace, itid) != NO_ROW)
            selection->processes[tasks_process_of(trace, itid)] = true;
    return NULL;
}

struct sonde_error *selection_init(struct selection *selection, const struct trace *trace,
                                   const struct selection_options *options)
{
    int64_t start = trace->start == NO_VALUE ? 0 : trace->start;
    uint64_t span = trace->start == NO_VALUE ? 0 : (uint64_t)(trace->end - start);
    if (options->has_to && options->to <= options->from)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "--to must lie after --from");
    if (options->from > span)
        return sonde_error_create(SONDE_OUT_OF_RANGE,
                                  "--from %s lies beyond the trace, which lasts %s; times count from its start",
                                  units_duration(options->from).text, units_duration(span).text);
    *selection = (struct selection){
        .trace = trace,
        .from = start + (int64_t)options->from,
        .to = start + (int64_t)(options->has_to ? MIN(options->to, span + 1) : span + 1),
        .whole_time = !options->from && !options->has_to,
    };
    return options->process || options->thread ? choose_tasks(selection, options) : NULL;
}

bool selection_has_process(const struct selection *selection, int64_t ipid)
{
    return !selection->processes ||
           (ipid >= 0 && ipid < selection->trace->tasks->processes.count && selection->processes[ipid]);
}

bool selection_has_thread(const struct selection *selection, int64_t itid)
{
    return !selection->threads ||
           (itid >= 0 && itid < selection->trace->tasks->threads.count && selection->threads[itid]);
}

struct timed_table timed_table_of(const struct table *table)
{
    return (struct timed_table){ table, table_column_of_type(table, COLUMN_START),
                                 table_column_of_type(table, COLUMN_DURATION) };
}

bool selection_has_row(const struct selection *selection, struct timed_table timed, row_id row)
{
    if (timed.start < 0 || selection->whole_time)
        return true;
    int64_t dur = timed.duration < 0 ? 0 : table_get(timed.table, row, (unsigned)timed.duration);
    return selection_overlaps(selection, table_get(timed.table, row, (unsigned)timed.start), dur);
}
