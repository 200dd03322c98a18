#include "client/analysis/check/check.h"

#include "client/analysis/run/commands.h"
#include "client/analysis/run/merge.h"
#include "client/lib/reader.h"

struct sonde_check {
    char *name;
    struct rules rules;
    struct check check;
    const struct sonde_run *run; // If that is what it has judged.
};

DEFINE_AUTO(sonde_check)

struct sonde_error *sonde_check_create(const char *name, struct sonde_bytes rules, struct sonde_check **ret)
{
    AUTO(sonde_check) check = calloc(1, sizeof *check);
    if (!check || !(check->name = strdup(name)))
        return sonde_error_no_memory();
    check->check.rules = &check->rules;
    TRY(rules_parse(check->name, bytes_of_public(rules), &check->rules));
    TRY(check_queries(&check->rules));
    *ret = TAKE(check);
    return NULL;
}

void sonde_check_destroy(struct sonde_check *check)
{
    if (!check)
        return;
    check_deinit(&check->check);
    rules_deinit(&check->rules);
    free(check->name);
    free(check);
}

static struct sonde_error *run_is_not_alone(void)
{
    return sonde_error_create(SONDE_FAILED_PRECONDITION, "a check takes either traces or one run");
}

struct sonde_error *sonde_check_add(struct sonde_check *check, const char *name, struct sonde_reader *reader)
{
    return check->run ? run_is_not_alone() : check_trace(&check->check, name, reader->trace);
}

static struct sonde_error *add_run(struct sonde_check *check, struct sonde_run *run, struct trace *merged)
{
    if (check->check.outcomes.count)
        return run_is_not_alone();
    check->run = run;
    return run_check(run, &check->check, merged);
}

struct sonde_error *sonde_run_check(struct sonde_run *run, struct sonde_check *check)
{
    return add_run(check, run, NULL);
}

struct sonde_error *sonde_run_read_marked(struct sonde_run *run, struct sonde_check *check, struct sonde_reader **ret)
{
    AUTO(sonde_reader) reader = calloc(1, sizeof *reader);
    TRY(reader ? merge_create(run, NULL, &reader->trace) : sonde_error_no_memory());
    TRY(add_run(check, run, reader->trace));
    TRY(merge_finish(reader->trace));
    *ret = TAKE(reader);
    return NULL;
}

struct sonde_error *sonde_check_mark(struct sonde_check *check, const char *name, struct sonde_reader *reader)
{
    TRY(sonde_check_add(check, name, reader));
    return check_mark(&check->check, reader->trace);
}

size_t sonde_check_count(const struct sonde_check *check, enum sonde_verdict verdict)
{
    _Static_assert((int)VERDICT_UNDECIDED == SONDE_VERDICT_UNDECIDED && (int)VERDICT_FAIL == SONDE_VERDICT_FAIL,
                   "they are converted");
    size_t count = 0;
    VEC_EACH(outcome, &check->check.outcomes)
        count += outcome->verdict == (enum verdict)verdict;
    return count;
}

struct sonde_error *sonde_check_print(const struct sonde_check *check, enum sonde_format format, uint64_t limit,
                                      FILE *out)
{
    SCOPED(sheet) sheet = { 0 };
    TRY(reader_sheet_init(&sheet, format, out));
    size_t rows = (size_t)MIN(limit, SIZE_MAX);
    return check->run ? run_check_print(check->run, &check->check, rows, &sheet)
                      : check_print(&check->check, rows, &sheet);
}

struct sonde_error *sonde_check_print_junit(const struct sonde_check *check, uint64_t limit, FILE *out)
{
    return check_print_junit(&check->check, (size_t)MIN(limit, SIZE_MAX), out);
}
