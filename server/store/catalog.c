#include "server/store/catalog.h"

#include <errno.h>
#include <limits.h>
#include <sqlite3.h>
#include <stdio.h>

#include "common/clock.h"
#include "proto/message.h"
#include "proto/pb.h"

// Step N brings a catalog of version N to N + 1. Steps are only ever appended.
static const char *const migrations[] = {
    "CREATE TABLE recording (name TEXT PRIMARY KEY, owner TEXT NOT NULL, state INTEGER NOT NULL,"
    "    reason TEXT NOT NULL, started INTEGER NOT NULL, duration INTEGER NOT NULL);"
    "CREATE TABLE source (recording TEXT NOT NULL REFERENCES recording ON DELETE CASCADE, plugin TEXT NOT NULL);"
    "CREATE TABLE label (recording TEXT NOT NULL REFERENCES recording ON DELETE CASCADE,"
    "    key TEXT NOT NULL, value TEXT NOT NULL);"
    "CREATE INDEX source_by_recording ON source (recording);"
    "CREATE INDEX label_by_recording ON label (recording);"
    "CREATE TABLE history (id INTEGER PRIMARY KEY, time INTEGER NOT NULL, client TEXT NOT NULL,"
    "    action TEXT NOT NULL, subject TEXT NOT NULL, detail TEXT NOT NULL);",
};

// A power cut may undo the last commits, but cannot damage the file. The log stays small for the sake of flash.
static const char settings[] = "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON;"
                               "PRAGMA wal_autocheckpoint = 64; PRAGMA cache_size = -256;";

// The queries below select their columns in the order of these messages' fields.
enum {
    ITEM_FIELD = 1,
    SOURCES_FIELD = 7,
    LABELS_FIELD = 8
};

struct catalog {
    sqlite3 *db;
};

static struct sonde_error *failure(const struct catalog *catalog, int result)
{
    // Our statements are constant, so one that does not compile means that a table is gone.
    bool damaged = result == SQLITE_CORRUPT || result == SQLITE_NOTADB || result == SQLITE_ERROR;
    enum sonde_code code = damaged                                           ? SONDE_DATA_LOSS
                           : result == SQLITE_FULL || result == SQLITE_NOMEM ? SONDE_RESOURCE_EXHAUSTED
                                                                             : SONDE_INTERNAL;
    // After any other failure, SQLite still has the errno of an earlier one.
    int cause = result == SQLITE_IOERR || result == SQLITE_CANTOPEN ? sqlite3_system_errno(catalog->db) : 0;
    return sonde_error_create(cause == ENOSPC ? SONDE_RESOURCE_EXHAUSTED : code, "the catalog: %s%s%s",
                              catalog->db ? sqlite3_errmsg(catalog->db) : sqlite3_errstr(result), cause ? ": " : "",
                              cause ? strerror(cause) : "");
}

static struct sonde_error *execute(struct catalog *catalog, const char *script)
{
    int result = sqlite3_exec(catalog->db, script, NULL, NULL, NULL);
    return result == SQLITE_OK ? NULL : failure(catalog, result);
}

struct parameter {
    const char *text;
    int64_t number;
    enum {
        END,
        TEXT,
        NUMBER
    } kind;
};

#define TEXT(value) ((struct parameter){ .text = (value), .kind = TEXT })
#define NUMBER(value) ((struct parameter){ .number = (int64_t)(value), .kind = NUMBER })
#define PARAMETERS(...) ((const struct parameter[]){ __VA_ARGS__, { .kind = END } })

typedef struct sonde_error *row_reader(struct catalog *catalog, sqlite3_stmt *row, struct buf *out);

// `parameters` and `read_row` may be NULL.
static struct sonde_error *query(struct catalog *catalog, const char *sql, const struct parameter *parameters,
                                 row_reader *read_row, struct buf *out)
{
    sqlite3_stmt *statement = NULL;
    int result = sqlite3_prepare_v2(catalog->db, sql, -1, &statement, NULL);
    for (int i = 0; result == SQLITE_OK && parameters && parameters[i].kind != END; i++)
        result = parameters[i].kind == TEXT ? sqlite3_bind_text(statement, i + 1, parameters[i].text, -1, SQLITE_STATIC)
                                            : sqlite3_bind_int64(statement, i + 1, parameters[i].number);
    struct sonde_error *err = result == SQLITE_OK ? NULL : failure(catalog, result);
    while (!err && (result = sqlite3_step(statement)) != SQLITE_DONE)
        err = result != SQLITE_ROW ? failure(catalog, result) : read_row ? read_row(catalog, statement, out) : NULL;
    sqlite3_finalize(statement);
    return !err && out && out->failed ? sonde_error_no_memory() : err;
}

// No column of ours is NULL, so that means that memory has run out.
static const char *text_of(sqlite3_stmt *row, int column, struct buf *out)
{
    const char *text = (const char *)sqlite3_column_text(row, column);
    out->failed |= !text;
    return text ? text : "";
}

static struct sonde_error *read_value(struct catalog *catalog, sqlite3_stmt *row, struct buf *out)
{
    buf_printf(out, "%s", text_of(row, 0, out));
    return NULL;
}

// Commits, or after `err` rolls back.
static struct sonde_error *end_transaction(struct catalog *catalog, struct sonde_error *err)
{
    if (!err)
        err = execute(catalog, "COMMIT");
    if (err)
        sqlite3_exec(catalog->db, "ROLLBACK", NULL, NULL, NULL);
    return err;
}

bool catalog_is_stuck(const struct catalog *catalog)
{
    return !sqlite3_get_autocommit(catalog->db);
}

static struct sonde_error *migrate(struct catalog *catalog, const char *path)
{
    SCOPED(buf) text = { 0 };
    TRY(query(catalog, "PRAGMA user_version", NULL, read_value, &text));
    size_t version = strtoul(buf_string(&text), NULL, 10);
    if (version > COUNT_OF(migrations))
        return sonde_error_create(SONDE_FAILED_PRECONDITION,
                                  "%s has version %zu, and this sonded knows only %zu; run a newer one, or move that "
                                  "file away to have it rebuilt",
                                  path, version, COUNT_OF(migrations));
    for (; version < COUNT_OF(migrations); version++) {
        buf_clear(&text);
        buf_printf(&text, "BEGIN; %s PRAGMA user_version = %zu;", migrations[version], version + 1);
        TRY(text.failed ? sonde_error_no_memory() : end_transaction(catalog, execute(catalog, buf_string(&text))));
    }
    return NULL;
}

struct sonde_error *catalog_open(const char *dir, struct catalog **ret)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/" CATALOG_FILE, dir);
    AUTO(catalog) catalog = calloc(1, sizeof *catalog);
    if (!catalog)
        return sonde_error_no_memory();
    int flags = SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_NOMUTEX | SQLITE_OPEN_NOFOLLOW;
    int result = sqlite3_open_v2(path, &catalog->db, flags, NULL);
    if (result != SQLITE_OK)
        return failure(catalog, result);
    // Somebody may be looking at it with sqlite3.
    sqlite3_busy_timeout(catalog->db, 2000);
    TRY(execute(catalog, settings));
    SCOPED(buf) verdict = { 0 };
    TRY(query(catalog, "PRAGMA quick_check(1)", NULL, read_value, &verdict));
    if (strcmp(buf_string(&verdict), "ok") != 0)
        return sonde_error_create(SONDE_DATA_LOSS, "the catalog: %s", buf_string(&verdict));
    TRY(migrate(catalog, path));
    *ret = TAKE(catalog);
    return NULL;
}

void catalog_destroy(struct catalog *catalog)
{
    if (catalog)
        sqlite3_close(catalog->db);
    free(catalog);
}

struct sonde_error *catalog_set_aside(const char *dir, char **ret)
{
    static const char *const suffixes[] = { "-wal", "-shm", "" };
    unsigned long long now = clock_read(CLOCK_REALTIME) / NS_PER_MS;
    char from[PATH_MAX], to[PATH_MAX];
    for (size_t i = 0; i < COUNT_OF(suffixes); i++) {
        snprintf(from, sizeof from, "%s/" CATALOG_FILE "%s", dir, suffixes[i]);
        snprintf(to, sizeof to, "%s/" CATALOG_FILE ".damaged-%llu%s", dir, now, suffixes[i]);
        if (rename(from, to) < 0 && errno != ENOENT)
            return sonde_error_errno("set %s aside", from);
    }
    return (*ret = strdup(to)) ? NULL : sonde_error_no_memory();
}

struct sonde_error *catalog_remove(struct catalog *catalog, const char *name)
{
    return query(catalog, "DELETE FROM recording WHERE name = ?", PARAMETERS(TEXT(name)), NULL, NULL);
}

static struct sonde_error *insert(struct catalog *catalog, const Pb__RecordingInfo *info)
{
    TRY(catalog_remove(catalog, info->name));
    TRY(query(catalog, "INSERT INTO recording VALUES (?, ?, ?, ?, ?, ?)",
              PARAMETERS(TEXT(info->name), TEXT(info->owner), NUMBER(info->state), TEXT(info->reason),
                         NUMBER(info->started), NUMBER(info->duration)),
              NULL, NULL));
    for (size_t i = 0; i < info->n_sources; i++)
        TRY(query(catalog, "INSERT INTO source VALUES (?, ?)", PARAMETERS(TEXT(info->name), TEXT(info->sources[i])),
                  NULL, NULL));
    for (size_t i = 0; i < info->n_labels; i++)
        TRY(query(catalog, "INSERT INTO label VALUES (?, ?, ?)",
                  PARAMETERS(TEXT(info->name), TEXT(info->labels[i]->key), TEXT(info->labels[i]->value)), NULL, NULL));
    return NULL;
}

struct sonde_error *catalog_put(struct catalog *catalog, const Pb__RecordingInfo *recording)
{
    TRY(execute(catalog, "BEGIN IMMEDIATE"));
    return end_transaction(catalog, insert(catalog, recording));
}

// Column N becomes field N + 1.
static void put_columns(sqlite3_stmt *row, struct buf *out)
{
    for (int column = 0; column < sqlite3_column_count(row); column++) {
        if (sqlite3_column_type(row, column) == SQLITE_INTEGER)
            pb_put_int(out, (uint32_t)column + 1, sqlite3_column_int64(row, column));
        else
            pb_put_string(out, (uint32_t)column + 1, text_of(row, column, out));
    }
}

static struct sonde_error *put_row(sqlite3_stmt *row, uint32_t field, struct buf *out)
{
    size_t begin = pb_begin(out, field);
    put_columns(row, out);
    pb_end(out, begin);
    return NULL;
}

static struct sonde_error *read_source(struct catalog *catalog, sqlite3_stmt *row, struct buf *out)
{
    pb_put_string(out, SOURCES_FIELD, text_of(row, 0, out));
    return NULL;
}

static struct sonde_error *read_label(struct catalog *catalog, sqlite3_stmt *row, struct buf *out)
{
    return put_row(row, LABELS_FIELD, out);
}

static struct sonde_error *read_recording(struct catalog *catalog, sqlite3_stmt *row, struct buf *out)
{
    size_t begin = pb_begin(out, ITEM_FIELD);
    put_columns(row, out);
    const struct parameter *name = PARAMETERS(TEXT(text_of(row, 0, out)));
    TRY(query(catalog, "SELECT plugin FROM source WHERE recording = ? ORDER BY rowid", name, read_source, out));
    TRY(query(catalog, "SELECT key, value FROM label WHERE recording = ? ORDER BY rowid", name, read_label, out));
    pb_end(out, begin);
    return NULL;
}

struct sonde_error *catalog_list(struct catalog *catalog, const char *name, const char *owner,
                                 Pb__ListRecordingsResponse **ret)
{
    SCOPED(buf) encoded = { 0 };
    TRY(query(catalog,
              "SELECT name, owner, state, reason, started, duration FROM recording"
              " WHERE name = coalesce(?, name) AND owner = coalesce(?, owner) ORDER BY started, name",
              PARAMETERS(TEXT(name), TEXT(owner)), read_recording, &encoded));
    return message_unpack(&pb__list_recordings_response__descriptor, buf_bytes(&encoded), ret);
}

static struct sonde_error *append_history(struct catalog *catalog, const Pb__HistoryEntry *entry)
{
    TRY(query(catalog, "INSERT INTO history VALUES (NULL, ?, ?, ?, ?, substr(?, 1, 400))",
              PARAMETERS(NUMBER(entry->time), TEXT(entry->client), TEXT(entry->action), TEXT(entry->subject),
                         TEXT(entry->detail)),
              NULL, NULL));
    return execute(catalog, "DELETE FROM history WHERE id <= last_insert_rowid() - 10000");
}

struct sonde_error *catalog_log(struct catalog *catalog, const Pb__HistoryEntry *entry)
{
    TRY(execute(catalog, "BEGIN IMMEDIATE"));
    return end_transaction(catalog, append_history(catalog, entry));
}

static struct sonde_error *read_history_entry(struct catalog *catalog, sqlite3_stmt *row, struct buf *out)
{
    return put_row(row, ITEM_FIELD, out);
}

struct sonde_error *catalog_history(struct catalog *catalog, const char *client, Pb__ListHistoryResponse **ret)
{
    SCOPED(buf) encoded = { 0 };
    // No more than fits a response. The rest is there for sqlite3.
    TRY(query(catalog,
              "SELECT time, client, action, subject, detail FROM"
              " (SELECT * FROM history WHERE client = coalesce(?, client) ORDER BY id DESC LIMIT 1000) ORDER BY id",
              PARAMETERS(TEXT(client)), read_history_entry, &encoded));
    return message_unpack(&pb__list_history_response__descriptor, buf_bytes(&encoded), ret);
}
