// A client's side of a gRPC connection, behind HTTP/2's preface. The first byte says how the bytes are cut up.
#include "common/clock.h"
#include "server/grpc/channel.h"
#include "server/grpc/reflection.h"
#include "tests/fuzz/fuzz.h"

// The first letter of the path says what it does: Reflect, Echo and end, Keep the call, Abort it, or else be unknown.
struct method {
    struct grpc_stream *stream;
    char kind;
};

static struct sonde_error *opened(void *context, struct grpc_opening *opening)
{
    if (!*opening->path || !opening->path[1] || !strchr("REKA", opening->path[1]))
        return sonde_error_create(SONDE_UNIMPLEMENTED, "there is no method '%s'", opening->path);
    struct method *method = opening->owner = malloc(sizeof *method);
    REQUIRE(method);
    *method = (struct method){ opening->stream, opening->path[1] };
    opening->many_messages = method->kind == 'R';
    return NULL;
}

static void end(struct method *method, const struct sonde_error *err)
{
    (method->kind == 'A' ? grpc_stream_abort : grpc_stream_end)(method->stream, err);
    free(method);
}

static void message(void *owner, struct bytes request)
{
    struct method *method = owner;
    SCOPED(buf) response = { 0 };
    AUTO(sonde_error) err = method->kind == 'R' ? reflection_answer(request, &response) : NULL;
    if (!err && grpc_stream_has_room(method->stream))
        grpc_stream_send(method->stream, method->kind == 'R' ? buf_bytes(&response) : request);
    if (method->kind == 'A')
        err = sonde_error_create(SONDE_ABORTED, "%.*s", (int)request.size, (const char *)request.data);
    if (err || method->kind == 'E')
        end(method, err);
}

static void no_more_messages(void *owner)
{
    end(owner, NULL);
}

static bool exchange(struct grpc_channel *channel, struct bytes input, uint64_t now)
{
    SCOPED(buf) output = { 0 };
    bool is_sound = fuzz_accepts(grpc_channel_receive(channel, input, now));
    return fuzz_accepts(grpc_channel_take_output(channel, 4 * KIB, &output)) && is_sound;
}

static void run(struct bytes input)
{
    static const struct grpc_callbacks callbacks = { opened, message, no_more_messages, free };
    uint64_t choice = fuzz_take_number(&input, 1), now = 0;
    AUTO(grpc_channel) channel = NULL;
    REQUIRE(fuzz_accepts(grpc_channel_create(&callbacks, NULL, (struct grpc_limits){ 4, KIB }, &channel)));
    bool is_open = choice == 1 || exchange(channel, bytes_of_string("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"), now);
    while (is_open && input.size && !grpc_channel_is_done(channel))
        is_open = exchange(channel, fuzz_take(&input, 1 + choice * choice), now += NS_PER_MS);
    if (choice % 3) {
        AUTO(sonde_error) err = sonde_error_create(SONDE_UNAVAILABLE, "the server is shutting down");
        grpc_channel_fail_all(channel, err, choice % 3 == 1);
        grpc_channel_go_away(channel, err->message);
        exchange(channel, bytes_of_string(""), now);
    }
}

const struct fuzz_target grpc_target = { "grpc", run };
