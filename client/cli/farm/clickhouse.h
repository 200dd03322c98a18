// ClickHouse's HTTP interface, through libcurl.
#pragma once

#include "common/buf.h"
#include "common/error.h"

struct clickhouse;

struct clickhouse_options {
    const char *url;
    const char *user, *password; // May be NULL. Those in the URL go first.
    const char *ca_file;         // NULL for the system's authorities.
    bool allows_plain_password;
};

// It does not connect yet. A mistake in the options is SONDE_INVALID_ARGUMENT.
struct sonde_error *clickhouse_create(const struct clickhouse_options *options, struct clickhouse **ret);
void clickhouse_destroy(struct clickhouse *self);
DEFINE_AUTO(clickhouse)

// `request` is a statement and, behind a newline, its data. The answer is valid until the next call.
struct sonde_error *clickhouse_send(struct clickhouse *self, const struct buf *request, struct bytes *answer);
