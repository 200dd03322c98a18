// In libsonde-trace.so: SONDE_HTTP.
#include <sonde/trace.h>
#include <string.h>

#include "plugins/agent/runtime/agent.h"
#include "plugins/http/program/post.h"

// Open at first, as sonde_trace_gate is.
const uint32_t *sonde_http_gate = &(const uint32_t){ 1 };

void sonde_http_event(const struct sonde_http_request *given, size_t size)
{
    struct sonde_http_request request = { 0 };
    if (!given)
        return;
    memcpy(&request, given, MIN(size, sizeof request));
    http_post(&(struct http_event){
        .facts = { .is_end = true,
                   .elapsed_ns = request.total_ns,
                   .dns_ns = request.dns_ns,
                   .connect_ns = request.connect_ns,
                   .tls_ns = request.tls_ns,
                   .first_byte_ns = request.first_byte_ns,
                   .total_ns = request.total_ns,
                   .bytes_sent = request.bytes_sent,
                   .bytes_received = request.bytes_received,
                   .status = (uint32_t)MAX(request.status, 0) },
        .texts = {
            [HTTP_URL] = http_text_of(request.url),
            [HTTP_METHOD] = http_text_of(request.method),
            [HTTP_ERROR] = http_text_of(request.error),
            [HTTP_REQUEST_BODY] = { request.request_body, request.request_body ? request.request_body_size : 0 },
            [HTTP_RESPONSE_BODY] = { request.response_body, request.response_body ? request.response_body_size : 0 },
        },
    });
}

__attribute__((constructor)) static void start_with_program(void)
{
    agent_start(AGENT_HTTP);
    sonde_http_gate = (const uint32_t *)&agent_door->calls[AGENT_HTTP];
}
