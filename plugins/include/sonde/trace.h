/* Marks sections, spans, instants, counters and frames for `sonde record --sections`, and HTTP requests for `--http`.
 * docs/timing.md and docs/http.md are the guides.
 *
 *     cc app.c $(pkg-config --cflags --libs sonde-trace)
 *
 * Nothing needs setting up. The macros may be used from any thread, in signal handlers and after fork(), and keep
 * errno. While nobody records they only test a flag, and their arguments are not evaluated.
 *
 * Names, categories and texts are C strings, literal or not. They are copied at once, up to SONDE_TRACE_MAX_TEXT bytes.
 *
 * With SONDE_TRACE_DISABLE defined, every macro compiles to nothing and the library is not needed.
 */
#ifndef SONDE_TRACE_H
#define SONDE_TRACE_H

#include <stddef.h>
#include <stdint.h>

/* The category of the macros that name none. Define it before including this file. */
#ifndef SONDE_TRACE_CATEGORY
#define SONDE_TRACE_CATEGORY ""
#endif

#define SONDE_TRACE_MAX_TEXT 1024

/* A section of this thread. An end closes the innermost one. */
#define SONDE_BEGIN(name) SONDE_BEGIN_IN(SONDE_TRACE_CATEGORY, name)
#define SONDE_BEGIN_IN(category, name) SONDE_EVENT_(SONDE_TRACE_BEGIN, name, category, 0)
#define SONDE_END() SONDE_IF_RECORDED_(sonde_trace_end())

/* A section from here to the end of the enclosing block. It is a declaration. */
#define SONDE_SCOPE(name) SONDE_SCOPE_IN(SONDE_TRACE_CATEGORY, name)
#define SONDE_SCOPE_IN(category, name) SONDE_SCOPE_(SONDE_JOIN_(sonde_scope_, __COUNTER__), category, name)

/* A span of the process, which any thread may end. An end finds its begin by name and by the 64-bit cookie. */
#define SONDE_ASYNC_BEGIN(name, cookie) SONDE_ASYNC_BEGIN_IN(SONDE_TRACE_CATEGORY, name, cookie)
#define SONDE_ASYNC_END(name, cookie) SONDE_ASYNC_END_IN(SONDE_TRACE_CATEGORY, name, cookie)
#define SONDE_ASYNC_BEGIN_IN(category, name, cookie) SONDE_EVENT_(SONDE_TRACE_ASYNC_BEGIN, name, category, cookie)
#define SONDE_ASYNC_END_IN(category, name, cookie) SONDE_EVENT_(SONDE_TRACE_ASYNC_END, name, category, cookie)

#define SONDE_INSTANT(name) SONDE_INSTANT_IN(SONDE_TRACE_CATEGORY, name)
#define SONDE_INSTANT_IN(category, name) SONDE_EVENT_(SONDE_TRACE_INSTANT, name, category, 0)

/* A value of the process over time: an int64_t, or a double. */
#define SONDE_COUNTER(name, value) SONDE_EVENT_(SONDE_TRACE_COUNTER, name, "", value)
#define SONDE_COUNTER_REAL(name, value) SONDE_EVENT_(SONDE_TRACE_REAL_COUNTER, name, "", sonde_trace_bits_(value))

/* One frame ends and the next begins. Each name is a series of its own. `sonde record --fps` records these too. */
#define SONDE_FRAME(name)                                                                                              \
    (SONDE_IS_RECORDED() || SONDE_IS_OPEN_(sonde_frame_gate) ? sonde_trace_strings_(SONDE_TRACE_FRAME, name, "", 0)    \
                                                             : (void)0)

/* An argument of the section, span, instant or frame mark that this thread marked last. */
#define SONDE_ARG(key, value) SONDE_EVENT_(SONDE_TRACE_ARGUMENT, key, "", value)
#define SONDE_ARG_REAL(key, value) SONDE_EVENT_(SONDE_TRACE_REAL_ARGUMENT, key, "", sonde_trace_bits_(value))
#define SONDE_ARG_TEXT(key, text) SONDE_EVENT_(SONDE_TRACE_TEXT_ARGUMENT, key, text, 0)

/* A request that has just ended, in an HTTP stack other than libcurl. Zero it first, and set what you know. */
struct sonde_http_request {
    const char *method, *url; /* The URL loses its secrets as libcurl's do. */
    const char *error;        /* Why no whole response came. It is recorded as it is. */
    int status;
    uint64_t bytes_sent, bytes_received; /* Of the bodies. */
    uint64_t dns_ns, connect_ns, tls_ns; /* How long each of these steps took. */
    uint64_t first_byte_ns, total_ns;    /* From the request's start. */

    /* Read only if the session asks for bodies. */
    const void *request_body, *response_body;
    size_t request_body_size, response_body_size;
};

/* Takes a pointer to one. */
#define SONDE_HTTP(...)                                                                                                \
    (SONDE_IS_OPEN_(sonde_http_gate) ? sonde_http_event((__VA_ARGS__), sizeof(struct sonde_http_request)) : (void)0)

/* Whether anybody records sections now, for skipping work that only prepares a name or a value. */
#define SONDE_IS_RECORDED() SONDE_IS_OPEN_(sonde_trace_gate)

/* The rest serves the macros, and bindings for other languages. */

#ifdef SONDE_TRACE_DISABLE
#define SONDE_IS_OPEN_(gate) 0
#else
#define SONDE_IS_OPEN_(gate) __builtin_expect(__atomic_load_n(gate, __ATOMIC_RELAXED) != 0, 0)
#endif

#ifdef __cplusplus
extern "C" {
#endif

enum sonde_trace_type {
    SONDE_TRACE_INSTANT = 1,
    SONDE_TRACE_ASYNC_BEGIN,
    SONDE_TRACE_ASYNC_END,
    SONDE_TRACE_COUNTER,
    SONDE_TRACE_REAL_COUNTER,
    SONDE_TRACE_FRAME,
    SONDE_TRACE_ARGUMENT,
    SONDE_TRACE_REAL_ARGUMENT,
    SONDE_TRACE_TEXT_ARGUMENT,
    SONDE_TRACE_BEGIN = 16,
    SONDE_TRACE_END
};

#pragma GCC visibility push(default)

/* Each points at 0 while nobody records its kind of event. */
extern const uint32_t *sonde_trace_gate, *sonde_frame_gate, *sonde_http_gate;

/* `detail` is the category, or an argument's text. A real `value` is a double's bits. */
void sonde_trace_event(enum sonde_trace_type type, const char *name, size_t name_size, const char *detail,
                       size_t detail_size, int64_t value);
void sonde_trace_end(void);
void sonde_http_event(const struct sonde_http_request *given, size_t size);

#pragma GCC visibility pop

#define SONDE_INLINE_ static __inline__ __attribute__((always_inline, no_instrument_function, unused))

SONDE_INLINE_ int64_t sonde_trace_bits_(double value)
{
    int64_t bits;
    __builtin_memcpy(&bits, &value, sizeof bits);
    return bits;
}

SONDE_INLINE_ void sonde_trace_strings_(enum sonde_trace_type type, const char *name, const char *detail, int64_t value)
{
    sonde_trace_event(type, name, name ? __builtin_strlen(name) : 0, detail, detail ? __builtin_strlen(detail) : 0,
                      value);
}

#define SONDE_IF_RECORDED_(call) (SONDE_IS_RECORDED() ? (call) : (void)0)
#define SONDE_EVENT_(type, name, detail, value) SONDE_IF_RECORDED_(sonde_trace_strings_(type, name, detail, value))
#define SONDE_JOIN_(first, second) SONDE_PASTE_(first, second)
#define SONDE_PASTE_(first, second) first##second

#ifdef SONDE_TRACE_DISABLE
#define SONDE_SCOPE_(variable, category, name)                                                                         \
    const char variable __attribute__((unused)) = (SONDE_BEGIN_IN(category, name), 0)
#else
SONDE_INLINE_ void sonde_trace_leave_(const char *scope)
{
    (void)scope;
    SONDE_END();
}

#define SONDE_SCOPE_(variable, category, name)                                                                         \
    const char variable __attribute__((cleanup(sonde_trace_leave_), unused)) = (SONDE_BEGIN_IN(category, name), 0)
#endif

#ifdef __cplusplus
}
#endif

#endif
