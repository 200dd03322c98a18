#include "plugins/frames/series.h"

#include "common/clock.h"

static struct series *find(struct series_set *set, enum frame_origin origin, uint64_t key)
{
    struct series *oldest = set->all;
    for (struct series *series = set->all; series < set->all + set->count; series++) {
        if (series->origin == origin && series->key == key)
            return series;
        if (series->last_time < oldest->last_time)
            oldest = series;
    }
    struct series *added = set->count < MAX_SERIES ? &set->all[set->count++] : oldest;
    *added = (struct series){ origin, key, ++set->ordinals[origin] };
    return added;
}

const struct series *series_add(struct series_set *set, enum frame_origin origin, uint64_t key, uint64_t time)
{
    struct series *series = find(set, origin, key);
    series->began = series->counted_since ? series->last_time : 0;
    if (series->counted_since)
        series->counted++;
    else
        series->counted_since = time;
    series->number++;
    series->last_time = MAX(series->last_time, time);
    return series;
}

void series_break(struct series_set *set)
{
    for (struct series *series = set->all; series < set->all + set->count; series++) {
        series->number++;
        series->counted = series->counted_since = 0;
    }
}

double series_take_rate(struct series_set *set)
{
    double fastest = 0;
    for (struct series *series = set->all; series < set->all + set->count; series++) {
        if (!series->counted || series->last_time <= series->counted_since)
            continue;
        double span = (double)(series->last_time - series->counted_since);
        fastest = MAX(fastest, (double)series->counted * NS_PER_S / span);
        series->counted = 0;
        series->counted_since = series->last_time;
    }
    return fastest;
}
