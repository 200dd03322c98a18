#include "server/grpc/health.h"

#include "common/text.h"
#include "proto/pb.h"
#include "server/server.h"

enum {
    SERVICE_FIELD = 1,
    STATUS_FIELD = 1
};

enum health {
    SERVING = 1,
    NOT_SERVING = 2,
    SERVICE_UNKNOWN = 3
};

struct watch {
    struct call *call;
    bool known;
    enum health reported;
};

static struct sonde_error *names_known_service(struct bytes request, bool *ret)
{
    struct pb_field fields[SERVICE_FIELD + 1] = { 0 };
    if (!pb_gather(request, fields, COUNT_OF(fields)))
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "the request is not a HealthCheckRequest");
    *ret = !fields[SERVICE_FIELD].bytes.size || bytes_equal_string(fields[SERVICE_FIELD].bytes, PROFILER_SERVICE);
    return NULL;
}

static enum health health_of(const struct server *server)
{
    return server->shutting_down ? NOT_SERVING : SERVING;
}

struct sonde_error *health_check(struct call *call, struct bytes request)
{
    bool known = false;
    TRY(names_known_service(request, &known));
    if (!known)
        return sonde_error_create(SONDE_NOT_FOUND, "no such service; ask about '" PROFILER_SERVICE "', or about ''");
    SCOPED(buf) response = { 0 };
    pb_put_uint(&response, STATUS_FIELD, health_of(call->server));
    call_reply_encoded(call, &response);
    return NULL;
}

// The server wakes all calls when it begins to shut down.
static void report_change(void *argument)
{
    struct watch *watch = argument;
    enum health now = watch->known ? health_of(watch->call->server) : SERVICE_UNKNOWN;
    if (now == watch->reported)
        return;
    watch->reported = now;
    const uint8_t response[] = { STATUS_FIELD << 3 | PB_VARINT, (uint8_t)now };
    call_send(watch->call, (struct bytes){ response, sizeof response });
}

struct sonde_error *health_watch(struct call *call, struct bytes request)
{
    AUTO_FREE struct watch *watch = calloc(1, sizeof *watch);
    if (!watch)
        return sonde_error_no_memory();
    TRY(names_known_service(request, &watch->known));
    watch->call = call;
    report_change(watch);
    call->room = report_change;
    call->cancelled = free;
    call->keeper = TAKE(watch);
    return NULL;
}
