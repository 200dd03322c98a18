// network-profiler: the HTTP requests of programs that use libcurl or SONDE_HTTP.
#include "common/text.h"
#include "plugins/agent/inbox.h"
#include "plugins/builtin.h"
#include "plugins/http/message.h"
#include "plugins/support/bridge.h"
#include "proto/clock_id.h"
#include "proto/network_profiler.pb-c.h"

enum {
    FIELD_NETWORK_EVENT = 1,
    USUAL_PAGES = 64,
    MAX_PAGES = 16384,
};

struct http {
    struct inbox inbox;
    clockid_t clock;
    ProtobufCBinaryData texts[HTTP_TEXT_COUNT]; // Of the message at hand. Each has a terminator in `storage`.
    uint8_t storage[AGENT_MAX_RECORD + HTTP_TEXT_COUNT];
};

static bool take_texts(struct http *http, const struct http_message *message, size_t left)
{
    const uint8_t *from = (const uint8_t *)(message + 1);
    uint8_t *to = http->storage;
    for (enum http_text text = 0; text < HTTP_TEXT_COUNT; text++) {
        size_t size = message->sizes[text];
        if (size > left || size > http_text_limit(text))
            return false;
        memcpy(to, from, size);
        to[size] = '\0';
        if (text < HTTP_REQUEST_BODY)
            text_repair_utf8((char *)to, size);
        http->texts[text] = (ProtobufCBinaryData){ size, to };
        to += size + 1;
        from += size;
        left -= size;
    }
    return left == 0;
}

static Pb__HttpResult result_of(const struct http_message *message, const ProtobufCBinaryData *texts)
{
    Pb__HttpResult result = PB__HTTP_RESULT__INIT;
    result.elapsed_ns = message->elapsed_ns;
    result.method = (char *)texts[HTTP_METHOD].data;
    result.status = message->status;
    result.error = (char *)texts[HTTP_ERROR].data;
    result.bytes_sent = message->bytes_sent;
    result.bytes_received = message->bytes_received;
    result.dns_ns = message->dns_ns;
    result.connect_ns = message->connect_ns;
    result.tls_ns = message->tls_ns;
    result.first_byte_ns = message->first_byte_ns;
    result.total_ns = message->total_ns;
    result.redirects = message->redirects;
    result.reused = message->is_reused != 0;
    result.protocol = (char *)texts[HTTP_PROTOCOL].data;
    result.address = (char *)texts[HTTP_ADDRESS].data;
    result.request_body = texts[HTTP_REQUEST_BODY];
    result.response_body = texts[HTTP_RESPONSE_BODY];
    return result;
}

static void put_event(struct http *http, const struct letter *letter, Pb__HttpRequest *request)
{
    const Pb__ProgramThread *thread = letter->thread;
    uint64_t time = http->inbox.host->convert_time(http->inbox.host, letter->time, http->clock);
    Pb__NetworkProfilerEvent event = PB__NETWORK_PROFILER_EVENT__INIT;
    event.tv_sec = time / NS_PER_S;
    event.tv_nsec = time % NS_PER_S;
    event.uid = (int32_t)letter->uid;
    event.pid = (uint32_t)thread->pid;
    event.tid = (uint32_t)thread->tid;
    event.process_name = (ProtobufCBinaryData){ strlen(thread->process_name), (uint8_t *)thread->process_name };
    event.thread_name = (ProtobufCBinaryData){ strlen(thread->name), (uint8_t *)thread->name };
    event.process_start_time = thread->process_start_time;
    event.request = request;
    message_put(&http->inbox.out, FIELD_NETWORK_EVENT, &event.base);
    http->inbox.events++;
}

static bool read_request(struct inbox *inbox, const struct letter *letter)
{
    struct http *http = (struct http *)inbox;
    const struct http_message *message = (const void *)letter->body.data;
    if (letter->body.size < sizeof *message || !take_texts(http, message, letter->body.size - sizeof *message))
        return false;
    Pb__HttpResult result = result_of(message, http->texts);
    Pb__HttpRequest request = PB__HTTP_REQUEST__INIT;
    request.time = letter->time;
    request.id = message->id;
    request.url = (char *)http->texts[HTTP_URL].data;
    request.result = message->is_end ? &result : NULL;
    put_event(http, letter, &request);
    return true;
}

static const struct inbox_kind kind = {
    .source = AGENT_HTTP,
    .what = "HTTP recording",
    .library = "libsonde-http.so",
    .needs = "make requests with the shared libcurl, or use SONDE_HTTP",
    .read = read_request,
};

static int authorize(const struct sonde_host *host, const Pb__NetworkProfilerConfig *config)
{
    int status = 0;
    for (size_t i = 0; i < config->n_pid && !status; i++)
        status = config->pid[i] > 0 && config->pid[i] <= INT32_MAX
                     ? host->authorize(host, (int32_t)config->pid[i], NULL, false)
                     : host->fail(host, SONDE_PLUGIN_BAD_CONFIG, "%lld is no pid", (long long)config->pid[i]);
    for (size_t i = 0; i < config->n_startup_process_name && !status; i++)
        status = host->authorize(host, 0, config->startup_process_name[i], true);
    for (size_t i = 0; i < config->n_restart_process_name && !status; i++)
        status = host->authorize(host, 0, config->restart_process_name[i], true);
    if (!status && !host->is_targeted(host))
        return host->fail(host, SONDE_PLUGIN_BAD_CONFIG,
                          "HTTP recording needs a target: a command, --pid or --process");
    return status;
}

static struct sonde_error *configure(struct http *http, const Pb__NetworkProfilerConfig *config)
{
    const struct sonde_host *host = http->inbox.host;
    plugin_note_ignored(host, config->flush_interval, "flush_interval", "requests are sent ten times a second");
    if (config->n_restart_process_name)
        host->note(host, "restart_process_name restarts nothing; those names are followed as they are");
    http->clock = clock_of_plugin_id(config->clock_id);
    struct http_config kept = { config->query_values != 0, config->credentials != 0, config->bodies != 0 };
    size_t pages = config->smb_pages ? MIN(config->smb_pages, (uint32_t)MAX_PAGES) : USUAL_PAGES;
    return inbox_open(&http->inbox, (struct bytes){ (const uint8_t *)&kept, sizeof kept }, pages * 4 * KIB,
                      config->block);
}

static void http_stop(void *state)
{
    inbox_deinit(state);
    free(state);
}

static int http_prepare(const struct sonde_host *host, const void *data, size_t size, void **state)
{
    AUTO_PB(Pb__NetworkProfilerConfig) config = NULL;
    int status =
        plugin_status(host, plugin_unpack_config(&pb__network_profiler_config__descriptor, data, size, &config));
    if (status || (status = authorize(host, config)))
        return status;
    struct http *http = calloc(1, sizeof *http);
    if (!http)
        return plugin_status(host, sonde_error_no_memory());
    http->inbox = (struct inbox){ host, &kind };
    struct sonde_error *err = configure(http, config);
    if (err)
        http_stop(TAKE(http));
    *state = http;
    return plugin_status(host, err);
}

static int http_probe(const struct sonde_host *host)
{
    return plugin_status(host, inbox_probe(&kind));
}

const struct sonde_plugin http_plugin = {
    PLUGIN_BUILTIN("network-profiler"),
    .summary = "HTTP requests with their times, from libcurl and from SONDE_HTTP",
    .probe = http_probe,
    .prepare = http_prepare,
    .start = inbox_start,
    .run = inbox_run,
    .flush = inbox_flush,
    .stop = http_stop,
};
