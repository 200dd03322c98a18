#include "client/analysis/sql/percentile.h"

#include <math.h>

#include "common/vec.h"

// Integers stay exact, which a double could not promise for a time.
struct sample {
    double real;
    int64_t integer;
};

struct percentile {
    VEC(struct sample) samples;
    double rank;
    bool has_reals;
};

size_t percentile_index(double rank, size_t count)
{
    // 99.9 % of 1,000 is a hair above 999 in binary.
    size_t place = (size_t)fmax(ceil(rank * (double)count / 100 - 1e-9), 1);
    return MIN(place, count) - 1;
}

static int compare_samples(const void *left, const void *right)
{
    const struct sample *a = left, *b = right;
    if (a->real != b->real)
        return a->real < b->real ? -1 : 1;
    return (a->integer > b->integer) - (a->integer < b->integer);
}

static void step(sqlite3_context *context, int argc, sqlite3_value **argv)
{
    struct percentile *state = sqlite3_aggregate_context(context, sizeof *state);
    int type = sqlite3_value_numeric_type(argv[0]);
    double rank = sqlite3_value_double(argv[1]);
    struct sample sample = { sqlite3_value_double(argv[0]), sqlite3_value_int64(argv[0]) };
    if (!(rank >= 0 && rank <= 100)) {
        sqlite3_result_error(context, "the second argument of percentile() must be from 0 to 100", -1);
    } else if (!state || ((type == SQLITE_INTEGER || type == SQLITE_FLOAT) && !vec_push(&state->samples, sample))) {
        sqlite3_result_error_nomem(context);
    } else {
        state->rank = rank;
        state->has_reals |= type == SQLITE_FLOAT;
    }
}

static void finish(sqlite3_context *context)
{
    struct percentile *state = sqlite3_aggregate_context(context, 0);
    if (!state || !state->samples.count)
        return;
    vec_sort(&state->samples, compare_samples);
    const struct sample *found = &state->samples.items[percentile_index(state->rank, state->samples.count)];
    if (state->has_reals)
        sqlite3_result_double(context, found->real);
    else
        sqlite3_result_int64(context, found->integer);
    vec_deinit(&state->samples);
}

int percentile_register(sqlite3 *db)
{
    return sqlite3_create_function(db, "percentile", 2, SQLITE_UTF8 | SQLITE_DETERMINISTIC | SQLITE_INNOCUOUS, NULL,
                                   NULL, step, finish);
}
