#include "client/analysis/run/outliers.h"

#include <math.h>

#include "common/log.h"
#include "common/units.h"

#define FEWEST_DEVICES 3
#define LEAST_RATIO 1.25
#define LEAST_DEVIATIONS 3.5
#define DEVIATIONS_PER_MAD 1.4826 // For a normal distribution.
#define MOST_SHOWN 20

VEC_TYPE(numbers, double)

static int compare_numbers(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

// It empties `numbers`, which has at least one.
static double take_median(struct numbers *numbers)
{
    vec_sort(numbers, compare_numbers);
    size_t count = numbers->count;
    numbers->count = 0;
    return (numbers->items[(count - 1) / 2] + numbers->items[count / 2]) / 2;
}

static int compare_figures(const void *a, const void *b)
{
    const struct figure *first = a, *second = b;
    return strcmp(first->name, second->name) ?: strcmp(first->device, second->device);
}

static double ratio_of(double value, double median)
{
    return value * median < 0 ? INFINITY : fmax(fabs(value), fabs(median)) / fmin(fabs(value), fabs(median));
}

static int compare_outliers(const void *a, const void *b)
{
    const struct outlier *first = a, *second = b;
    return compare_numbers(&(double){ ratio_of(second->figure.value, second->median) },
                           &(double){ ratio_of(first->figure.value, first->median) })
               ?: compare_figures(&first->figure, &second->figure);
}

// `figures` are those of one name, and `numbers` has room for them.
static bool judge(struct figure *figures, size_t count, struct numbers *numbers, struct outliers *ret)
{
    size_t devices = 0;
    for (size_t i = 0; i < count; i++) {
        numbers->items[numbers->count++] = figures[i].value;
        if (i + 1 == count || strcmp(figures[i + 1].device, figures[i].device) != 0) {
            figures[devices] = figures[i];
            figures[devices++].value = take_median(numbers);
        }
    }
    if (devices < FEWEST_DEVICES)
        return true;
    for (size_t i = 0; i < devices; i++)
        numbers->items[numbers->count++] = figures[i].value;
    double median = take_median(numbers);
    for (size_t i = 0; i < devices; i++)
        numbers->items[numbers->count++] = fabs(figures[i].value - median);
    double reach = LEAST_DEVIATIONS * DEVIATIONS_PER_MAD * take_median(numbers);
    for (const struct figure *figure = figures; figure < figures + devices; figure++)
        if (fabs(figure->value - median) > fmax(reach, figure->least) &&
            ratio_of(figure->value, median) >= LEAST_RATIO &&
            !vec_push(ret, (struct outlier){ *figure, median, devices }))
            return false;
    return true;
}

bool outliers_find(struct figures *figures, struct outliers *ret)
{
    SCOPED(numbers) numbers = { 0 };
    if (!vec_reserve(&numbers, figures->count + 1))
        return false;
    vec_sort(figures, compare_figures);
    for (size_t first = 0, end = 0; first < figures->count; first = end) {
        while (end < figures->count && strcmp(figures->items[end].name, figures->items[first].name) == 0)
            end++;
        if (!judge(figures->items + first, end - first, &numbers, ret))
            return false;
    }
    vec_sort(ret, compare_outliers);
    return true;
}

static struct units_text spell(const char *unit, double value)
{
    struct units_text out;
    if (unit && strchr("nb", *unit) && value >= 0 && value < (double)INT64_MAX)
        snprintf(out.text, sizeof out.text, "%.24s%s",
                 (strcmp(unit, "ns") == 0 ? units_duration : units_size)((uint64_t)value).text,
                 strchr(unit, '/') ? "/s" : "");
    else
        snprintf(out.text, sizeof out.text, unit && *unit == '%' ? "%.1f%%" : "%g", value);
    return out;
}

void outlier_append_text(const struct outlier *outlier, struct buf *out)
{
    const struct figure *figure = &outlier->figure;
    buf_printf(out, "%s is %s, and the median of %zu devices %s", figure->name, spell(figure->unit, figure->value).text,
               outlier->devices, spell(figure->unit, outlier->median).text);
}

static void print_outlier(const struct outlier *outlier, struct sheet *sheet)
{
    const struct figure *figure = &outlier->figure;
    SCOPED(buf) text = { 0 };
    if (sheet->format == SHEET_CSV) {
        outlier_append_text(outlier, &text);
        log_info("outlier: %s: %s", figure->device, buf_string(&text));
        return;
    }
    sheet_string(sheet, figure->device);
    if (sheet->format == SHEET_TABLE) {
        sheet_number_text(sheet, spell(figure->unit, figure->value).text);
        sheet_number_text(sheet, spell(figure->unit, outlier->median).text);
    } else {
        sheet_real(sheet, figure->value);
        sheet_real(sheet, outlier->median);
        sheet_string(sheet, figure->unit);
    }
    sheet_string(sheet, figure->name);
}

void outliers_print(const struct outliers *outliers, struct sheet *sheet)
{
    size_t count = sheet->format == SHEET_JSON ? outliers->count : MIN(outliers->count, MOST_SHOWN);
    char title[80] = "Outliers";
    if (count < outliers->count)
        snprintf(title, sizeof title, "Outliers: the farthest %zu of %zu", count, outliers->count);
    if (sheet->format == SHEET_JSON)
        sheet_begin(sheet, "outliers", NULL, SHEET_COLUMNS("device", "value", "median", "unit", "figure"));
    else if (sheet->format == SHEET_TABLE && count)
        sheet_begin(sheet, NULL, title, SHEET_COLUMNS("device", "value", "median", "figure"));
    for (size_t i = 0; i < count; i++)
        print_outlier(&outliers->items[i], sheet);
}
