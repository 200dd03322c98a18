// Reports and exports by name.
#include <pthread.h>

#include "client/analysis/export/export.h"
#include "client/analysis/run/commands.h"
#include "client/lib/reader.h"

extern const struct export_kind html_export;

// Those of the analysis, then the viewer's, then NULL.
static const struct export_kind *export_at(size_t index)
{
    size_t count = 0;
    while (export_kinds[count])
        count++;
    return index < count ? export_kinds[index] : index == count ? &html_export : NULL;
}

// The public descriptions, made once and kept.
VEC_TYPE(kinds, struct sonde_kind)
static struct kinds reports, exports;
static pthread_once_t described = PTHREAD_ONCE_INIT;

static void describe(struct kinds *kinds, struct sonde_kind kind, const struct extra_option *extras)
{
    size_t count = 0;
    while (extras && extras[count].name)
        count++;
    struct sonde_option *options = calloc(count + 1, sizeof *options);
    for (size_t i = 0; options && i < count; i++)
        options[i] = (struct sonde_option){ extras[i].name, extras[i].value, extras[i].help };
    kind.options = options;
    if (!options || !vec_push(kinds, kind))
        free(options);
}

static void describe_all(void)
{
    const struct report_kind *report;
    for (size_t i = 0; (report = report_kinds[i]); i++)
        describe(&reports, (struct sonde_kind){ report->name, report->summary, .word_count = report->words },
                 report->options);
    const struct export_kind *export;
    for (size_t i = 0; (export = export_at(i)); i++)
        describe(&exports, (struct sonde_kind){ export->name, export->summary, .is_binary = export->binary },
                 export->options);
}

static const struct sonde_kind *kind_at(const struct kinds *kinds, size_t index)
{
    pthread_once(&described, describe_all);
    return index < kinds->count ? &kinds->items[index] : NULL;
}

const struct sonde_kind *sonde_report_kind(size_t index)
{
    return kind_at(&reports, index);
}

const struct sonde_kind *sonde_export_kind(size_t index)
{
    return kind_at(&exports, index);
}

// A caller's request in the analysis's terms.
struct job {
    const struct report_kind *report;
    const struct export_kind *export;
    struct request request;
    int64_t limit;
};

static void job_deinit(struct job *job)
{
    request_deinit(&job->request);
}

static struct sonde_error *take_request(struct job *job, const struct sonde_request *given, const char *kind,
                                        const struct extra_option *extras, size_t word_count)
{
    struct sonde_request request;
    TRY(API_READ(&request, given));
    if (request.to && request.to <= request.from)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "--to must lie after --from");
    if (request.word_count != word_count)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "'%s' takes %zu arguments", kind, word_count);
    job->request.selection =
        (struct selection_options){ request.process, request.thread, request.from, request.to, request.to != 0 };
    job->request.words = (char **)request.words;
    job->limit = (int64_t)MIN(request.limit, INT64_MAX);
    for (size_t i = 0; i < request.setting_count; i++) {
        struct given_option option = { request.settings[i].name, request.settings[i].value ?: "" };
        const struct extra_option *extra = extras;
        while (extra && extra->name && strcmp(extra->name, option.name) != 0)
            extra++;
        if (!extra || !extra->name)
            return sonde_error_create(SONDE_INVALID_ARGUMENT, "'%s' takes no --%s", kind, option.name);
        if (!vec_push(&job->request.extras, option))
            return sonde_error_no_memory();
    }
    return NULL;
}

static struct sonde_error *plan_report(struct job *job, const char *name, const struct sonde_request *request)
{
    struct nearest nearest = { .wanted = name };
    for (size_t i = 0; (job->report = report_kinds[i]) && strcmp(job->report->name, name) != 0; i++)
        nearest_offer(&nearest, job->report->name);
    if (!job->report) {
        struct sonde_error *err = sonde_error_create(SONDE_INVALID_ARGUMENT, "there is no report '%s'", name);
        return nearest_is_close(&nearest) ? sonde_error_hint(err, "did you mean '%s'?", nearest.best) : err;
    }
    TRY(take_request(job, request, name, job->report->options, (size_t)job->report->words));
    if (job->report->chooses_process && !job->request.selection.process)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "'%s' needs --process", name);
    return NULL;
}

static struct sonde_error *plan_export(struct job *job, const char *name, const struct sonde_request *request)
{
    SCOPED(buf) names = { 0 };
    for (size_t i = 0; (job->export = export_at(i)); i++) {
        if (strcmp(job->export->name, name) == 0)
            return take_request(job, request, name, job->export->options, 0);
        buf_printf(&names, "%s%s", i ? ", " : "", job->export->name);
    }
    return sonde_error_create(SONDE_INVALID_ARGUMENT, "choose a --format out of %s", buf_string(&names));
}

struct sonde_error *sonde_report_check(const char *kind, const struct sonde_request *request)
{
    SCOPED(job) job = { 0 };
    return plan_report(&job, kind, request);
}

struct sonde_error *sonde_export_check(const char *kind, const struct sonde_request *request)
{
    SCOPED(job) job = { 0 };
    return plan_export(&job, kind, request);
}

struct sonde_error *sonde_report(struct sonde_reader *reader, const char *kind, const struct sonde_request *request,
                                 enum sonde_format format, FILE *out)
{
    SCOPED(job) job = { 0 };
    SCOPED(sheet) sheet = { 0 };
    TRY(plan_report(&job, kind, request));
    TRY(reader_sheet_init(&sheet, format, out));
    return report_run(job.report, reader->trace, &job.request, job.limit, &sheet);
}

struct sonde_error *sonde_run_report(struct sonde_run *run, const char *kind, const struct sonde_request *request,
                                     enum sonde_format format, FILE *out)
{
    SCOPED(job) job = { 0 };
    SCOPED(sheet) sheet = { 0 };
    TRY(plan_report(&job, kind, request));
    TRY(reader_sheet_init(&sheet, format, out));
    return run_report(run, job.report, &job.request, job.limit, &sheet);
}

struct sonde_error *sonde_export(struct sonde_reader *reader, const char *kind, const struct sonde_request *request,
                                 const char *path)
{
    SCOPED(job) job = { 0 };
    TRY(plan_export(&job, kind, request));
    return export_run(job.export, reader->trace, &job.request, path);
}
