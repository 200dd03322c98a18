// In a build without nghttp2: tells a gRPC client why it is turned away.
#include "server/grpc/door.h"

enum {
    SETTINGS = 4,
    GOAWAY = 7,
    REFUSED_STREAM = 7,
    GOAWAY_FIELDS_SIZE = 8
};

struct sonde_error *grpc_check_built(void)
{
    return sonde_error_create(SONDE_UNIMPLEMENTED,
                              "this sonded was built without gRPC; install nghttp2 and build with -Dgrpc=enabled");
}

static struct sonde_error *refuse_to_open(struct connection *connection)
{
    return grpc_check_built();
}

// The least that HTTP/2 takes: empty settings, and GOAWAY with a text.
static void refuse(struct connection *connection, const struct sonde_error *err)
{
    uint8_t size = (uint8_t)MIN(strlen(err->message), UINT8_MAX - GOAWAY_FIELDS_SIZE);
    const uint8_t settings[9] = { [3] = SETTINGS };
    const uint8_t goaway[9 + GOAWAY_FIELDS_SIZE] = { [2] = GOAWAY_FIELDS_SIZE + size, GOAWAY, [16] = REFUSED_STREAM };
    link_write(connection->link, (struct bytes){ settings, sizeof settings });
    link_write(connection->link, (struct bytes){ goaway, sizeof goaway });
    link_write(connection->link, (struct bytes){ (const uint8_t *)err->message, size });
    link_finish(connection->link);
}

static void do_nothing(struct connection *connection)
{
}

// The link is finished from the start, so it never delivers anything.
const struct protocol grpc_protocol = {
    .open = refuse_to_open,
    .wake = do_nothing,
    .refuse = refuse,
    .finish = do_nothing,
    .close = do_nothing,
};
