#include "client/analysis/diff/estimate.h"

#include <math.h>

#include "client/analysis/profile/groups.h"

#define OWN_NOISE 0.2        // The part of the noise that is left when the machine's speed plays no part.
#define REFERENCE_ERROR 0.15 // The most that sampling may blur a reading that tells the machine's speed.

enum {
    FEWEST_REFERENCES = 3
};

VEC_TYPE(numbers, double)

// The readings of one item on one side.
struct summary {
    double count, mean;
    double spread;   // The variance between runs.
    double sampling; // The variance within a run. It may be infinite.
};

// The probability that |t| exceeds a value, by the finite series for whole degrees of freedom.
static double student_tails(double t, unsigned degrees)
{
    if (!degrees)
        return erfc(t / M_SQRT2);
    double angle = atan(t / sqrt(degrees)), cosine = cos(angle);
    double term = degrees % 2 ? cosine : 1, sum = 0;
    for (unsigned power = degrees % 2; power + 2 <= degrees; power += 2) {
        sum += term;
        term *= cosine * cosine * (power + 1) / (power + 2);
    }
    return 1 - (degrees % 2 ? M_2_PI * (angle + sin(angle) * sum) : sin(angle) * sum);
}

double student_critical(double probability, unsigned degrees)
{
    double low = 0, high = 1e9;
    for (int i = 0; i < 64; i++) {
        double middle = (low + high) / 2;
        *(student_tails(middle, degrees) > probability ? &low : &high) = middle;
    }
    return high;
}

static double critical(struct estimator *estimator, double degrees)
{
    unsigned whole = isfinite(degrees) ? (unsigned)fmin(fmax(degrees + 1e-9, 1), MOST_DEGREES) : 0;
    if (estimator->critical[whole] == 0)
        estimator->critical[whole] = student_critical(estimator->error_rate, whole);
    return estimator->critical[whole];
}

static struct reading reading_of(const struct diff_section *section, const struct diff_run *run, size_t item,
                                 bool corrected)
{
    if (item >= run->readings.count)
        return (struct reading){ section->metric->profile ? 0 : NAN };
    double scale = run->scale / (corrected ? run->speed : 1);
    return (struct reading){ run->readings.items[item].value * scale,
                             run->readings.items[item].variance * scale * scale };
}

// By Welford's method. Until summary_finish(), `spread` and `sampling` are sums.
static void summary_add(struct summary *summary, struct reading reading)
{
    double step = reading.value - summary->mean;
    summary->mean += step / ++summary->count;
    summary->spread += step * (reading.value - summary->mean);
    summary->sampling += reading.variance;
}

static struct summary summary_finish(struct summary sums)
{
    if (sums.count == 0)
        return (struct summary){ .mean = NAN };
    return (struct summary){ sums.count, sums.mean, sums.spread / fmax(sums.count - 1, 1), sums.sampling / sums.count };
}

static void summarise(const struct diff_section *section, size_t item, bool corrected, struct summary sides[SIDES])
{
    for (enum diff_side side = 0; side < SIDES; side++) {
        struct summary sums = { 0 };
        VEC_EACH(run, &section->runs[side])
            if (!isnan(reading_of(section, run, item, corrected).value))
                summary_add(&sums, reading_of(section, run, item, corrected));
        sides[side] = summary_finish(sums);
    }
}

bool estimate_is_possible(const struct diff_section *section, size_t item)
{
    struct summary sides[SIDES], totals[SIDES];
    summarise(section, item, false, sides);
    summarise(section, 0, false, totals);
    // No samples or allocations at all are no finding, as no leaks are.
    if (section->metric->accumulates && totals[BEFORE].mean == 0 && totals[AFTER].mean == 0)
        return false;
    bool has_share = !section->metric->profile;
    for (enum diff_side side = 0; side < SIDES; side++) {
        if (sides[side].count == 0 || (sides[side].count < ENOUGH_RUNS && isinf(sides[side].sampling)))
            return false;
        has_share |= sides[side].mean >= LEAST_SHARE * fmax(totals[BEFORE].mean, totals[AFTER].mean);
    }
    return has_share;
}

// Welch's interval for the difference of the means, but no narrower than the noise that is known allows: runs may agree
// by chance. `assumed` is the variance of a side with too few runs, `least` that of any run, and `common` of the
// difference itself, each relative to the mean's square.
static double margin_of(struct estimator *estimator, const struct summary sides[SIDES], double assumed, double least,
                        double common)
{
    double seen = common * sides[BEFORE].mean * sides[AFTER].mean, known = seen, uncertainty = 0;
    for (enum diff_side side = 0; side < SIDES; side++) {
        const struct summary *own = &sides[side], *other = &sides[!side];
        double square = own->mean * own->mean, sampling = isinf(own->sampling) ? 0 : own->sampling;
        bool is_few = own->count < ENOUGH_RUNS;
        double variance =
            (is_few ? fmax(fmax(own->spread, other->spread), sampling + assumed * square) : own->spread) / own->count;
        seen += variance;
        known += (sampling + least * square) / own->count;
        uncertainty += is_few ? 0 : variance * variance / (own->count - 1);
    }
    // What was added for the correction comes from the same runs, so it brings no degrees of freedom.
    double degrees =
        uncertainty > 0 ? fmin(seen * seen / uncertainty, sides[BEFORE].count + sides[AFTER].count - 2) : INFINITY;
    return fmax(critical(estimator, degrees) * sqrt(seen), critical(estimator, INFINITY) * sqrt(known));
}

static int compare_numbers(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(struct numbers *numbers)
{
    vec_sort(numbers, compare_numbers);
    return numbers->count ? (numbers->items[numbers->count / 2] + numbers->items[(numbers->count - 1) / 2]) / 2 : 0;
}

static bool is_reference(const struct diff_section *section, size_t item)
{
    if (section->items.items[item].kind != ITEM_NAME)
        return false;
    for (enum diff_side side = 0; side < SIDES; side++) {
        VEC_EACH(run, &section->runs[side]) {
            struct reading reading = reading_of(section, run, item, false);
            if (!(reading.value > 0 && sqrt(reading.variance) <= REFERENCE_ERROR * reading.value))
                return false;
        }
    }
    return estimate_is_possible(section, item);
}

// Gives each run its speed among the runs of its own side, where the program is the same.
static void compare_within_sides(struct diff_section *section, const struct id_vec *references,
                                 struct summary speeds[SIDES])
{
    for (enum diff_side side = 0; side < SIDES; side++) {
        struct summary sums = { 0 };
        VEC_EACH(run, &section->runs[side]) {
            run->speed = 0;
            VEC_EACH(item, references)
                run->speed += log(reading_of(section, run, *item, false).value) / (double)references->count;
            summary_add(&sums, (struct reading){ run->speed });
        }
        VEC_EACH(run, &section->runs[side])
            run->speed = exp(run->speed - sums.mean);
        speeds[side] = summary_finish(sums);
        speeds[side].mean = 1; // The spread of logarithms is relative already.
    }
}

bool estimate_speeds(struct estimator *estimator, struct diff_section *section)
{
    SCOPED(id_vec) references = { 0 };
    SCOPED(numbers) drifts = { 0 };
    SCOPED(numbers) variances = { 0 };
    for (uint32_t item = 0; item < section->items.count; item++)
        if (is_reference(section, item) && !vec_push(&references, item))
            return false;
    if (references.count < FEWEST_REFERENCES)
        return true;
    struct summary speeds[SIDES];
    compare_within_sides(section, &references, speeds);

    // Between the sides the program differs too, so it takes a median to see the machine.
    VEC_EACH(item, &references) {
        struct summary sides[SIDES];
        double variance = 0;
        summarise(section, *item, true, sides);
        for (enum diff_side side = 0; side < SIDES; side++)
            variance += fmax(sides[side].spread, sides[side].sampling) / pow(sides[side].mean, 2) / sides[side].count;
        if (!vec_push(&drifts, log(sides[AFTER].mean / sides[BEFORE].mean)) || !vec_push(&variances, variance))
            return false;
    }
    section->drift = median(&drifts);
    section->drift_variance = M_PI_2 * median(&variances) / (double)(references.count - 1);
    VEC_EACH(run, &section->runs[AFTER])
        run->speed *= exp(section->drift);
    // More than the runs vary among themselves is the program's doing, and stays in.
    section->is_corrected = fabs(section->drift) <= margin_of(estimator, speeds, pow(estimator->noise, 2), 0, 0);
    return true;
}

static struct change compare(struct estimator *estimator, const struct diff_section *section, size_t item,
                             bool corrected)
{
    struct summary sides[SIDES];
    summarise(section, item, corrected, sides);
    double own = pow(OWN_NOISE * estimator->noise, 2);
    double assumed = section->feels_speed && !corrected ? pow(estimator->noise, 2) : own;
    double margin =
        margin_of(estimator, sides, assumed, section->feels_speed ? own : 0, corrected ? section->drift_variance : 0);
    return (struct change){ sides[BEFORE].mean, sides[AFTER].mean, margin, .is_corrected = corrected };
}

// Something that waits does not follow the machine's speed. With enough runs, the correction then fails to narrow its
// interval. With few, only the part of the change counts that is there both with the correction and without.
static struct change choose(const struct diff_section *section, struct change raw, struct change corrected)
{
    if (!(corrected.margin < raw.margin))
        return raw;
    if (section->runs[BEFORE].count >= ENOUGH_RUNS && section->runs[AFTER].count >= ENOUGH_RUNS)
        return corrected;
    double one = raw.after - raw.before, other = corrected.after - corrected.before;
    corrected.after = corrected.before + (one * other <= 0 ? 0 : fabs(one) < fabs(other) ? one : other);
    return corrected;
}

struct change estimate_change(struct estimator *estimator, const struct diff_section *section, size_t item)
{
    struct change change = compare(estimator, section, item, false);
    if (!estimate_is_possible(section, item))
        return change;
    bool is_total = section->metric->profile && item == 0;
    if (section->is_corrected && !is_total)
        change = choose(section, change, compare(estimator, section, item, true));
    double difference = change.after - change.before;
    change.verdict = fabs(difference) <= change.margin ? CHANGE_NONE : difference > 0 ? CHANGE_WORSE : CHANGE_BETTER;
    return change;
}
