#include "common/clock.h"
#include "server/grpc/channel_internal.h"

// Pings, settings, resets and the like cost us work and get none done. The allowance for them refills with time, and
// with each frame of data that we send, because clients ping to measure the link.
#define REFILL_PERIOD (10 * NS_PER_MS)

enum {
    FULL_ALLOWANCE = 1000,
    MAX_WAITING_FRAMES = 1024,
    BOOKKEEPING = 4096,  // For a stream, or a waiting frame, with the text of an error.
    HEADER_OVERHEAD = 32 // As HTTP/2 counts the size of a header list.
};

static const char answer_to_http1[] = "HTTP/1.1 505 HTTP Version Not Supported\r\n"
                                      "Content-Type: text/plain\r\n"
                                      "Connection: close\r\n\r\n"
                                      "This port of sonded serves gRPC over HTTP/2, and no web page.\n";

void stream_cancel(struct grpc_stream *stream)
{
    if (stream->owner)
        stream->channel->callbacks->cancelled(TAKE(stream->owner));
}

static void stream_destroy(struct grpc_stream *stream)
{
    stream_cancel(stream);
    request_discard(stream);
    response_discard(stream);
    evbuffer_free(stream->response);
    buf_deinit(&stream->status_message);
    LIST_REMOVE(stream, link);
    stream->channel->stream_count--;
    free(stream);
}

void channel_fail(struct grpc_channel *channel, uint32_t http2_code, struct sonde_error *err)
{
    if (channel->fault) {
        sonde_error_destroy(err);
        return;
    }
    channel->fault = err;
    nghttp2_session_terminate_session(channel->session, http2_code);
}

static void spend_allowance(struct grpc_channel *channel)
{
    if (channel->allowance)
        channel->allowance--;
    else
        channel_fail(
            channel, NGHTTP2_ENHANCE_YOUR_CALM,
            sonde_error_create(SONDE_RESOURCE_EXHAUSTED, "it sent a flood of HTTP/2 control frames or headers"));
}

static void refill_allowance(struct grpc_channel *channel, uint64_t count)
{
    channel->allowance = (uint32_t)MIN(channel->allowance + count, FULL_ALLOWANCE);
}

// NULL if nothing more is wanted from that stream.
static struct grpc_stream *find_receiving(const struct grpc_channel *channel, int32_t id)
{
    struct grpc_stream *stream = nghttp2_session_get_stream_user_data(channel->session, id);
    return stream && !stream->ended && !channel->fault ? stream : NULL;
}

static bool ends_stream(const nghttp2_frame_hd *head)
{
    return (head->type == NGHTTP2_DATA || head->type == NGHTTP2_HEADERS) && (head->flags & NGHTTP2_FLAG_END_STREAM);
}

static int on_begin_frame(nghttp2_session *session, const nghttp2_frame_hd *head, void *channel)
{
    bool is_useful = head->type == NGHTTP2_HEADERS || head->type == NGHTTP2_WINDOW_UPDATE ||
                     (head->type == NGHTTP2_DATA && (head->length || ends_stream(head)));
    if (!is_useful)
        spend_allowance(channel);
    return 0;
}

static int on_begin_headers(nghttp2_session *session, const nghttp2_frame *frame, void *argument)
{
    struct grpc_channel *channel = argument;
    channel->block_bytes = 0;
    if (frame->headers.cat != NGHTTP2_HCAT_REQUEST)
        return 0;
    AUTO_FREE struct grpc_stream *stream = calloc(1, sizeof *stream);
    if (!stream || !(stream->response = evbuffer_new()))
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    stream->channel = channel;
    stream->id = frame->hd.stream_id;
    stream->timeout = GRPC_NO_TIMEOUT;
    stream->http_status = "200";
    LIST_INSERT_HEAD(&channel->streams, stream, link);
    channel->stream_count++;
    nghttp2_session_set_stream_user_data(session, frame->hd.stream_id, TAKE(stream));
    return 0;
}

static int on_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name, size_t name_size,
                     const uint8_t *value, size_t value_size, uint8_t flags, void *argument)
{
    struct grpc_channel *channel = argument;
    // nghttp2 announces the limit but does not enforce it, and one byte can repeat a header of 4 KiB.
    channel->block_bytes += name_size + value_size + HEADER_OVERHEAD;
    if (channel->block_bytes > MAX_HEADER_BYTES)
        spend_allowance(channel);
    struct grpc_stream *stream = find_receiving(channel, frame->hd.stream_id);
    if (stream && frame->headers.cat == NGHTTP2_HCAT_REQUEST)
        request_take_header(stream, (struct bytes){ name, name_size }, (struct bytes){ value, value_size });
    return channel->fault ? NGHTTP2_ERR_CALLBACK_FAILURE : 0;
}

static int on_data(nghttp2_session *session, uint8_t flags, int32_t id, const uint8_t *data, size_t size, void *channel)
{
    struct grpc_stream *stream = find_receiving(channel, id);
    if (stream)
        request_take_data(stream, (struct bytes){ data, size });
    return 0;
}

static int on_frame_received(nghttp2_session *session, const nghttp2_frame *frame, void *channel)
{
    struct grpc_stream *stream = find_receiving(channel, frame->hd.stream_id);
    if (stream && frame->hd.type == NGHTTP2_HEADERS && frame->headers.cat == NGHTTP2_HCAT_REQUEST)
        request_begin(stream);
    if (stream && !stream->ended && ends_stream(&frame->hd))
        request_finish(stream);
    return 0;
}

static int on_frame_sent(nghttp2_session *session, const nghttp2_frame *frame, void *argument)
{
    struct grpc_channel *channel = argument;
    if (frame->hd.type == NGHTTP2_DATA)
        refill_allowance(channel, 1);
    // A client can also flood us by provoking resets.
    if (frame->hd.type == NGHTTP2_RST_STREAM && frame->rst_stream.error_code != NGHTTP2_NO_ERROR)
        spend_allowance(channel);
    if (frame->hd.type == NGHTTP2_GOAWAY && frame->goaway.error_code != NGHTTP2_NO_ERROR && !channel->fault)
        channel->fault = sonde_error_create(SONDE_INVALID_ARGUMENT, "it broke the rules of HTTP/2: %s",
                                            nghttp2_http2_strerror(frame->goaway.error_code));
    // The answer is complete, so the rest of the request is of no use.
    if (ends_stream(&frame->hd) && nghttp2_session_get_stream_remote_close(session, frame->hd.stream_id) == 0)
        nghttp2_submit_rst_stream(session, NGHTTP2_FLAG_NONE, frame->hd.stream_id, NGHTTP2_NO_ERROR);
    return 0;
}

static int on_stream_closed(nghttp2_session *session, int32_t id, uint32_t code, void *channel)
{
    struct grpc_stream *stream = nghttp2_session_get_stream_user_data(session, id);
    if (stream)
        stream_destroy(stream);
    return 0;
}

static bool create_session(struct grpc_channel *channel)
{
    nghttp2_session_callbacks *callbacks = NULL;
    nghttp2_option *option = NULL;
    bool created = nghttp2_session_callbacks_new(&callbacks) == 0 && nghttp2_option_new(&option) == 0;
    if (created) {
        nghttp2_session_callbacks_set_on_begin_frame_callback(callbacks, on_begin_frame);
        nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, on_begin_headers);
        nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
        nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
        nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame_received);
        nghttp2_session_callbacks_set_on_frame_send_callback(callbacks, on_frame_sent);
        nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_stream_closed);
        nghttp2_option_set_no_closed_streams(option, true);
        created = nghttp2_session_server_new2(&channel->session, callbacks, channel, option) == 0;
    }
    nghttp2_option_del(option);
    nghttp2_session_callbacks_del(callbacks);
    return created;
}

struct sonde_error *grpc_channel_create(const struct grpc_callbacks *callbacks, void *context,
                                        struct grpc_limits limits, struct grpc_channel **ret)
{
    AUTO(grpc_channel) channel = malloc(sizeof *channel);
    if (!channel)
        return sonde_error_no_memory();
    *channel = (struct grpc_channel){
        .callbacks = callbacks,
        .context = context,
        .limits = limits,
        .allowance = FULL_ALLOWANCE,
    };
    const nghttp2_settings_entry settings[] = {
        { NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, limits.streams },
        { NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, MAX_HEADER_BYTES },
    };
    if (!create_session(channel) ||
        nghttp2_submit_settings(channel->session, NGHTTP2_FLAG_NONE, settings, COUNT_OF(settings)) != 0)
        return sonde_error_no_memory();
    *ret = TAKE(channel);
    return NULL;
}

void grpc_channel_destroy(struct grpc_channel *channel)
{
    if (!channel)
        return;
    for (struct grpc_stream *next, *stream = LIST_FIRST(&channel->streams); stream; stream = next) {
        next = LIST_NEXT(stream, link);
        stream_destroy(stream);
    }
    nghttp2_session_del(channel->session);
    sonde_error_destroy(channel->fault);
    free(channel);
}

static struct sonde_error *fault_of(const struct grpc_channel *channel)
{
    return channel->fault ? sonde_error_copy(channel->fault) : NULL;
}

struct sonde_error *grpc_channel_receive(struct grpc_channel *channel, struct bytes input, uint64_t now)
{
    uint64_t periods = (now - channel->last_refill) / REFILL_PERIOD;
    channel->last_refill += periods * REFILL_PERIOD;
    refill_allowance(channel, periods);
    ssize_t result = channel->fault ? 0 : nghttp2_session_mem_recv(channel->session, input.data, input.size);
    if (result == NGHTTP2_ERR_BAD_CLIENT_MAGIC) {
        channel->not_http2 = true;
        channel->fault = sonde_error_create(SONDE_INVALID_ARGUMENT, "it does not speak HTTP/2, which gRPC needs");
    } else if (result < 0) {
        channel_fail(channel, NGHTTP2_ENHANCE_YOUR_CALM,
                     sonde_error_create(SONDE_RESOURCE_EXHAUSTED, "HTTP/2: %s", nghttp2_strerror((int)result)));
    }
    return fault_of(channel);
}

struct sonde_error *grpc_channel_take_output(struct grpc_channel *channel, size_t budget, struct buf *out)
{
    if (channel->not_http2)
        buf_append_string(out, answer_to_http1);
    while (!channel->not_http2 && out->size < budget && !out->failed) {
        const uint8_t *data;
        ssize_t size = nghttp2_session_mem_send(channel->session, &data);
        if (size < 0)
            return sonde_error_create(SONDE_INTERNAL, "HTTP/2: %s", nghttp2_strerror((int)size));
        if (size == 0)
            break;
        buf_append(out, data, (size_t)size);
    }
    return out->failed ? sonde_error_no_memory() : fault_of(channel);
}

bool grpc_channel_is_congested(const struct grpc_channel *channel)
{
    return nghttp2_session_get_outbound_queue_size(channel->session) > MAX_WAITING_FRAMES;
}

size_t grpc_channel_memory(const struct grpc_channel *channel)
{
    size_t items = channel->stream_count + nghttp2_session_get_outbound_queue_size(channel->session);
    return channel->request_bytes + channel->response_bytes + items * BOOKKEEPING;
}

void grpc_channel_fail_all(struct grpc_channel *channel, const struct sonde_error *err, bool discard)
{
    struct grpc_stream *stream;
    LIST_FOREACH(stream, &channel->streams, link) {
        stream_cancel(stream);
        if (discard)
            grpc_stream_abort(stream, err);
        else if (!stream->ended)
            grpc_stream_end(stream, err);
    }
}

void grpc_channel_go_away(struct grpc_channel *channel, const char *reason)
{
    nghttp2_submit_goaway(channel->session, NGHTTP2_FLAG_NONE,
                          nghttp2_session_get_last_proc_stream_id(channel->session), NGHTTP2_NO_ERROR,
                          (const uint8_t *)reason, strlen(reason));
}

bool grpc_channel_is_done(const struct grpc_channel *channel)
{
    return !nghttp2_session_want_read(channel->session) && !nghttp2_session_want_write(channel->session);
}
