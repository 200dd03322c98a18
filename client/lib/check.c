#include "client/analysis/check/check.h"

#include "client/lib/reader.h"

struct sonde_check {
    char *name;
    struct rules rules;
    struct check check;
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

struct sonde_error *sonde_check_add(struct sonde_check *check, const char *name, struct sonde_reader *reader)
{
    return check_trace(&check->check, name, reader->trace);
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
    return check_print(&check->check, (size_t)MIN(limit, SIZE_MAX), &sheet);
}

struct sonde_error *sonde_check_print_junit(const struct sonde_check *check, uint64_t limit, FILE *out)
{
    return check_print_junit(&check->check, (size_t)MIN(limit, SIZE_MAX), out);
}
