// libsonde-http.so: where libcurl's transfers begin and end. Some builds call these functions from inside as well.
#include "plugins/agent/runtime/hook.h"
#include "plugins/agent/runtime/internal.h"
#include "plugins/http/program/bodies.h"
#include "plugins/http/program/url.h"

static void post_end(const struct libcurl *curl, const struct transfer *transfer, int result)
{
    struct http_event event = { { clock_boottime() - transfer->start, .id = transfer->id, .is_end = true } };
    libcurl_describe(curl, transfer->easy, result, &event);
    bodies_describe(transfer, &event);
    if (transfer->is_announced || url_may_be_http(event.texts[HTTP_URL]))
        http_post(&event);
}

// `real` is any function of the handle's library.
static void end(const void *real, struct transfer *transfer, int result)
{
    KEEP_ERRNO;
    struct libcurl curl;
    if (!transfer)
        return;
    if ((agent_is_wanted(AGENT_HTTP) || transfer->bodies) && libcurl_find(real, &curl)) {
        post_end(&curl, transfer, result);
        bodies_end(&curl, transfer);
    }
    transfer_remove(transfer);
}

static void begin(const void *real, void *easy, bool is_performed)
{
    KEEP_ERRNO;
    if (!easy)
        return;
    end(real, transfer_find(easy), RESULT_UNREAD); // Its multi handle was destroyed, or a callback jumped away.
    struct transfer *transfer = transfer_add(easy);
    if (transfer)
        transfer->is_performed = is_performed;
    struct libcurl curl;
    if (!agent_is_wanted(AGENT_HTTP) || !libcurl_find(real, &curl))
        return;
    struct bytes url = libcurl_url(&curl, easy);
    if (!transfer) {
        agent_post_loss(AGENT_HTTP);
    } else if (url_may_be_http(url)) {
        transfer->is_announced = true;
        http_post(&(struct http_event){ .facts.id = transfer->id, .texts[HTTP_URL] = url });
        bodies_begin(&curl, transfer);
    }
}

static bool is_performed(const struct transfer *transfer)
{
    return transfer && transfer->is_performed;
}

AGENT_HOOK(int, curl_easy_perform, (void *easy), (easy))
{
    begin(real, easy, true);
    int result = real(easy);
    end(real, transfer_find(easy), result);
    return result;
}

AGENT_HOOK(int, curl_multi_add_handle, (void *multi, void *easy), (multi, easy))
{
    int error = real(multi, easy);
    if (!error && !is_performed(transfer_find(easy)))
        begin(real, easy, false);
    return error;
}

AGENT_HOOK(const struct curl_message *, curl_multi_info_read, (void *multi, int *left), (multi, left))
{
    const struct curl_message *message = real(multi, left);
    if (message && message->kind == CURLMSG_DONE)
        end(real, transfer_find(message->easy), message->result);
    return message;
}

AGENT_HOOK(int, curl_multi_remove_handle, (void *multi, void *easy), (multi, easy))
{
    int error = real(multi, easy);
    struct transfer *transfer = transfer_find(easy);
    if (!error && !is_performed(transfer))
        end(real, transfer, RESULT_UNREAD);
    return error;
}

AGENT_HOOK(void, curl_easy_cleanup, (void *easy), (easy))
{
    end(real, transfer_find(easy), RESULT_UNREAD);
    real(easy);
}

// It is variadic. Two words hold any of its values, and Linux's ABIs pass integers the same way with or without "...".
AGENT_HOOK(int, curl_easy_setopt, (void *easy, int option, uintptr_t value, uintptr_t more),
           (easy, option, value, more))
{
    if (option == CURLOPT_VERBOSE || option == CURLOPT_DEBUGFUNCTION) {
        struct transfer *transfer = transfer_find(easy);
        struct libcurl curl;
        if (option == CURLOPT_VERBOSE ? (unsigned)value : value)
            bodies_give_way();
        if (transfer && transfer->bodies && libcurl_find(real, &curl))
            bodies_end(&curl, transfer);
    }
    return ((int (*)(void *, int, ...))(void *)real)(easy, option, value, more);
}

struct hook *const hooks[] = {
    &curl_easy_cleanup_hook,
    &curl_easy_perform_hook,
    &curl_easy_setopt_hook,
    &curl_multi_add_handle_hook,
    &curl_multi_info_read_hook,
    &curl_multi_remove_handle_hook,
    NULL,
};

__attribute__((constructor)) static void start_with_program(void)
{
    agent_start(AGENT_HTTP);
}
