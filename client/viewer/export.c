// sonde export --format html
#include "client/analysis/export/export.h"
#include "client/viewer/feed.h"
#include "client/viewer/json.h"
#include "client/viewer/page.h"

// An exported page has nobody to ask, so it gets each metric for the whole of its time.
static struct sonde_error *put_profiles(struct buf *json, struct report *report)
{
    buf_append_string(json, "\"profiles\":{");
    const struct metric *metric;
    for (size_t i = 0; (metric = profile_metric_at(i)); i++) {
        if (!metric->is_recorded(report->trace))
            continue;
        buf_printf(json, "\"%s\":", metric->name);
        AUTO(sonde_error) err = json_put_profile(json, report->trace, &report->selection, metric->name);
        if (err && err->code == SONDE_RESOURCE_EXHAUSTED)
            return TAKE(err);
        if (err)
            json_put_string(json, err->message);
        buf_append_byte(json, ',');
    }
    json_close(json, '}');
    return NULL;
}

static struct sonde_error *run(struct exporter *exporter)
{
    struct report *report = &exporter->report;
    SCOPED(buf) json = { 0 };
    TRY(put_profiles(&json, report));
    buf_append_string(&json, ",\"metrics\":");
    json_put_metrics(&json, report->trace);
    buf_append_byte(&json, ',');
    if (json.failed)
        return sonde_error_no_memory();

    AUTO(feed) feed = NULL;
    SCOPED(buf) update = { 0 };
    TRY(feed_create(report->trace, report->db, &feed));
    TRY(feed_update(feed, &(struct feed_request){ NULL, &report->selection, buf_string(&json) }, &update));
    return page_put(&exporter->pending, &(struct bytes){ update.data, update.size });
}

const struct export_kind html_export = { "html", "The viewer and its data, as one page that works offline", run };
