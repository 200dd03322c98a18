// sonde diff, for two runs: each device is compared with itself, because boards differ by more than builds do.
#include "client/analysis/run/commands.h"
#include "client/analysis/run/gather.h"
#include "common/log.h"

enum {
    FEW_DEVICES = 3 // Of more, a table shows the rows only where something has changed.
};

// A device's members on each side.
struct pair {
    const char *device;
    struct run_member *first[SIDES], *end[SIDES];
    enum verdict verdict;
    const char *doubt;
    size_t better, worse;
};

VEC_TYPE(pairs, struct pair)

static const char *const side_names[SIDES] = { "before", "after" };

// Both runs are sorted by device.
static bool find_pairs(struct sonde_run *const runs[SIDES], struct pairs *pairs)
{
    for (size_t at[SIDES] = { 0 };;) {
        struct pair pair = { 0 };
        for (enum diff_side side = 0; side < SIDES; side++) {
            const char *next =
                at[side] < runs[side]->members.count ? runs[side]->members.items[at[side]].facts.device : NULL;
            if (next && (!pair.device || strverscmp(next, pair.device) < 0))
                pair.device = next;
        }
        if (!pair.device)
            return true;
        for (enum diff_side side = 0; side < SIDES; side++) {
            struct run_member *members = runs[side]->members.items;
            pair.first[side] = members + at[side];
            while (at[side] < runs[side]->members.count && strcmp(members[at[side]].facts.device, pair.device) == 0)
                at[side]++;
            pair.end[side] = members + at[side];
        }
        if (!vec_push(pairs, pair))
            return false;
    }
}

// A trace that broke off would pass for a change, so it is left out.
static struct sonde_error *add_side(struct sonde_run *run, enum diff_side side, struct pair *pair, struct diff *diff)
{
    if (pair->first[side] == pair->end[side])
        pair->doubt = run_keep(run, "it is not in %s", run->path);
    for (struct run_member *member = pair->first[side]; member < pair->end[side]; member++) {
        AUTO(trace) trace = NULL;
        TRY(run_failure(run, member) ? NULL : run_load(run, member, &trace));
        if (trace)
            TRY(diff_add(diff, side, member->facts.path, trace));
        else if (!pair->doubt)
            pair->doubt = run_keep(run, "%s: %s", side_names[side], run_failure(run, member));
    }
    return NULL;
}

static void judge(struct sonde_run *run, const struct diff *diff, double percent, struct pair *pair)
{
    VEC_EACH(section, &diff->sections) {
        VEC_EACH(row, &section->rows) {
            pair->better += section->items.items[*row].change.verdict == CHANGE_BETTER;
            pair->worse += section->items.items[*row].change.verdict == CHANGE_WORSE;
        }
    }
    if (!pair->doubt && diff_doubt(diff))
        pair->doubt = run_keep(run, "%s", diff_doubt(diff));
    pair->verdict = diff_count_regressions(diff, percent) ? VERDICT_FAIL
                    : pair->doubt                         ? VERDICT_UNDECIDED
                                                          : VERDICT_PASS;
}

static struct sonde_error *compare_pair(struct sonde_run *const runs[SIDES], const struct run_diff_options *options,
                                        size_t devices, struct pair *pair, struct gather *gather)
{
    SCOPED(diff) diff = { 0 };
    TRY(diff_init(&diff, &options->diff));
    // The confidence is that no row of any device is misjudged.
    diff.options.confidence = 100 - (100 - diff.options.confidence) / (double)devices;
    for (enum diff_side side = 0; side < SIDES; side++)
        TRY(add_side(runs[side], side, pair, &diff));
    TRY(diff_compare(&diff));
    judge(runs[AFTER], &diff, options->percent, pair);
    if (gather->out->format == SHEET_TABLE && devices > FEW_DEVICES && !options->limit && !pair->better && !pair->worse)
        return NULL;
    return diff_print(&diff, options->limit, gather_sheet(gather, pair->device, 0));
}

static void print_pairs(const struct pairs *pairs, struct sheet *sheet)
{
    if (sheet->format != SHEET_CSV)
        sheet_begin(sheet, "devices", "Devices", SHEET_COLUMNS("device", "verdict", "worse", "better", "doubt"));
    VEC_EACH(pair, pairs) {
        if (sheet->format == SHEET_CSV) {
            if (pair->doubt)
                log_warning("%s: %s", pair->device, pair->doubt);
            continue;
        }
        sheet_string(sheet, pair->device);
        sheet_string(sheet, verdict_name(pair->verdict));
        sheet_count(sheet, (int64_t)pair->worse);
        sheet_count(sheet, (int64_t)pair->better);
        sheet_string(sheet, pair->doubt);
    }
}

struct sonde_error *run_diff(struct sonde_run *const runs[SIDES], const struct run_diff_options *options,
                             struct sheet *sheet, size_t *counts)
{
    SCOPED(pairs) pairs = { 0 };
    SCOPED(gather) gather = { .by_title = true };
    gather_init(&gather, sheet);
    if (!find_pairs(runs, &pairs))
        return sonde_error_no_memory();
    if (pairs.count == runs[BEFORE]->info.device_count + runs[AFTER]->info.device_count)
        return sonde_error_create(SONDE_FAILED_PRECONDITION,
                                  "the runs have no device in common; to compare two devices, name their traces");
    size_t compared = 0;
    VEC_EACH(pair, &pairs) {
        AUTO(sonde_error) err = compare_pair(runs, options, pairs.count, pair, &gather);
        if (err && err->code == SONDE_RESOURCE_EXHAUSTED)
            return TAKE(err);
        if (err) {
            pair->verdict = VERDICT_UNDECIDED;
            pair->doubt = pair->doubt ?: run_keep(runs[AFTER], "%s", err->message);
        }
        compared += !err;
        counts[pair->verdict]++;
    }
    print_pairs(&pairs, sheet);
    TRY(gather_print(&gather));
    TRY(sheet_finish(sheet));
    return compared ? NULL : sonde_error_create(SONDE_FAILED_PRECONDITION, "no device could be compared");
}
