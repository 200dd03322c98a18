// sonde sessions
#include <time.h>

#include "client/cli/remote.h"
#include "common/clock.h"
#include "common/units.h"

enum {
    OPTION_FORMAT = 256,
    OPTION_HISTORY
};

static const struct option options[] = {
    REMOTE_OPTIONS,
    { "format", required_argument, NULL, OPTION_FORMAT },
    { "history", no_argument, NULL, OPTION_HISTORY },
    { 0 },
};

static void put_time(struct sheet *sheet, uint64_t realtime)
{
    time_t seconds = (time_t)(realtime / NS_PER_S);
    struct tm parts = { 0 };
    char text[40] = "";
    if (sheet->format == SHEET_TABLE && localtime_r(&seconds, &parts))
        strftime(text, sizeof text, "%F %T", &parts);
    else if (gmtime_r(&seconds, &parts))
        strftime(text, sizeof text, "%FT%TZ", &parts);
    sheet_string(sheet, realtime ? text : NULL);
}

static void put_sources(struct sheet *sheet, char *const *sources, size_t count)
{
    SCOPED(buf) text = { 0 };
    for (size_t i = 0; i < count; i++) {
        const char *suffix = sheet->format == SHEET_TABLE ? strstr(sources[i], "-plugin") : NULL;
        buf_printf(&text, "%s%.*s", i ? "," : "", suffix ? (int)(suffix - sources[i]) : -1, sources[i]);
    }
    sheet_string(sheet, buf_string(&text));
}

static void put_labels(struct sheet *sheet, Pb__Label *const *labels, size_t count)
{
    SCOPED(buf) text = { 0 };
    for (size_t i = 0; i < count; i++)
        buf_printf(&text, "%s%s=%s", i ? "," : "", labels[i]->key, labels[i]->value);
    sheet_string(sheet, buf_string(&text));
}

static const Pb__SessionInfo *session_of(const Pb__ListSessionsResponse *live, const Pb__RecordingInfo *recording)
{
    for (size_t i = 0; recording->state == PB__RECORDING_INFO__STATE__RECORDING && i < live->n_sessions; i++)
        if (live->sessions[i]->offline && strcmp(live->sessions[i]->name, recording->name) == 0)
            return live->sessions[i];
    return NULL;
}

static const char *flight_state(const Pb__SessionInfo *session)
{
    return session->spent ? "spent" : "armed";
}

static void put_recording(struct sheet *sheet, const Pb__RecordingInfo *recording, const Pb__SessionInfo *session)
{
    static const char *const states[] = { "recording", "finished", "ended early", "interrupted" };
    uint64_t size = 0;
    for (size_t i = 0; i < recording->n_files; i++)
        size += recording->files[i]->size;
    sheet_string(sheet, recording->name);
    session ? sheet_int(sheet, session->id) : sheet_null(sheet);
    sheet_string(sheet, session && session->flight_recorder           ? flight_state(session)
                        : (size_t)recording->state < COUNT_OF(states) ? states[recording->state]
                                                                      : "unknown");
    sheet_string(sheet, recording->owner);
    put_time(sheet, recording->started);
    sheet_duration(sheet, (int64_t)(session ? session->elapsed : recording->duration));
    sheet_size(sheet, (int64_t)size);
    sheet_int(sheet, (int64_t)recording->n_files);
    put_sources(sheet, recording->sources, recording->n_sources);
    put_labels(sheet, recording->labels, recording->n_labels);
    sheet_string(sheet, recording->reason);
}

static void put_session(struct sheet *sheet, const Pb__SessionInfo *session)
{
    static const char *const states[] = { "created", "streaming", "stopped" };
    sheet_string(sheet, session->name);
    sheet_int(sheet, session->id);
    bool is_armed = session->flight_recorder && session->state == PB__SESSION_INFO__STATE__RUNNING;
    sheet_string(sheet, is_armed                                    ? flight_state(session)
                        : (size_t)session->state < COUNT_OF(states) ? states[session->state]
                                                                    : "unknown");
    sheet_string(sheet, session->owner);
    put_time(sheet, session->started);
    session->state == PB__SESSION_INFO__STATE__RUNNING ? sheet_duration(sheet, (int64_t)session->elapsed)
                                                       : sheet_null(sheet);
    sheet_null(sheet);
    session->flight_recorder ? sheet_int(sheet, session->snapshots) : sheet_null(sheet);
    put_sources(sheet, session->sources, session->n_sources);
    put_labels(sheet, session->labels, session->n_labels);
    sheet_string(sheet, "");
}

static struct sonde_error *list_sessions(struct remote *remote, struct sheet *sheet)
{
    AUTO_PB(Pb__ListSessionsResponse) live = NULL;
    AUTO_PB(Pb__ListRecordingsResponse) stored = NULL;
    TRY(remote_sessions(remote, &live));
    // A device without a state folder still streams.
    AUTO(sonde_error) no_store = remote_recordings(remote, "", &stored);
    sheet_begin(sheet, NULL, NULL,
                SHEET_COLUMNS("name", "id", "state", "owner", "started", "duration", "size", "files", "sources",
                              "labels", "reason"));
    for (size_t i = 0; stored && i < stored->n_recordings; i++)
        put_recording(sheet, stored->recordings[i], session_of(live, stored->recordings[i]));
    // They come newest first. A detached one that has started is there as its recording.
    for (size_t i = live->n_sessions; i-- > 0;)
        if (!live->sessions[i]->offline || live->sessions[i]->state == PB__SESSION_INFO__STATE__CREATED)
            put_session(sheet, live->sessions[i]);
    TRY(sheet_finish(sheet));
    if (stored && stored->used_bytes && sheet->format == SHEET_TABLE)
        printf("\n%s of the quota of %s are in use.\n", units_size(stored->used_bytes).text,
               units_size(stored->quota_bytes).text);
    return TAKE(no_store);
}

static struct sonde_error *list_history(struct remote *remote, struct sheet *sheet)
{
    Pb__ListHistoryRequest request = PB__LIST_HISTORY_REQUEST__INIT;
    AUTO_PB(Pb__ListHistoryResponse) history = NULL;
    TRY(remote_call(remote, "ListHistory", &request.base, &pb__list_history_response__descriptor, &history));
    sheet_begin(sheet, NULL, NULL, SHEET_COLUMNS("time", "client", "action", "subject", "detail"));
    for (size_t i = 0; i < history->n_entries; i++) {
        const Pb__HistoryEntry *entry = history->entries[i];
        put_time(sheet, entry->time);
        sheet_string(sheet, entry->client);
        sheet_string(sheet, entry->action);
        sheet_string(sheet, entry->subject);
        sheet_string(sheet, entry->detail);
    }
    return sheet_finish(sheet);
}

static int run(int argc, char **argv)
{
    SCOPED(remote) remote = { .options.prefer_running = true };
    SCOPED(sheet) sheet = { .out = stdout };
    bool history = false;
    struct sonde_error *err = NULL;
    for (int option; !err && (option = cli_next_option(argc, argv, "", options)) != -1;) {
        if (option == OPTION_HISTORY)
            history = true;
        else if (!remote_take_option(&remote, option, optarg))
            err = sheet_parse_format(optarg, &sheet.format);
    }
    if (err)
        return cli_usage_error(err);
    if (optind < argc)
        return cli_usage("'%s' is not an option", argv[optind]);
    if (!(err = remote_open(&remote)))
        err = (history ? list_history : list_sessions)(&remote, &sheet);
    return cli_fail(err);
}

const struct command sessions_command = {
    .name = "sessions",
    .summary = "List a device's sessions and recordings",
    .help = "usage: sonde sessions [DEVICE] [--history] [--format table|csv|json]\n"
            "\n"
            "  --history             who has started, stopped, pulled and removed what\n"
            "\n" REMOTE_HELP,
    .run = run,
};
