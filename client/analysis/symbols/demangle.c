#include "client/analysis/symbols/demangle.h"

#include <libiberty/demangle.h>
#include <setjmp.h>

#define MAX_NAME (16 * KIB)

struct sink {
    struct buf *out;
    jmp_buf too_long;
};

// Back references let a short symbol stand for gigabytes, and the library has no other way to be stopped.
static void append(const char *text, size_t size, void *context)
{
    struct sink *sink = context;
    if (sink->out->size + size > MAX_NAME)
        longjmp(sink->too_long, 1);
    buf_append(sink->out, text, size);
}

static bool demangle_bare(const char *symbol, struct buf *out)
{
    struct sink sink = { out };
    if (setjmp(sink.too_long))
        return false;
    // Rust goes first, because its older symbols are also valid C++.
    buf_clear(out);
    if (rust_demangle_callback(symbol, DMGL_NO_OPTS, append, &sink))
        return true;
    buf_clear(out);
    return cplus_demangle_v3_callback(symbol, DMGL_PARAMS | DMGL_ANSI | DMGL_RET_DROP, append, &sink);
}

bool demangle(const char *symbol, struct buf *out)
{
    if (!symbol || symbol[0] != '_' || (symbol[1] != 'Z' && symbol[1] != 'R'))
        return false;
    size_t length = strcspn(symbol, "@"); // As in NAME@plt.
    AUTO_FREE char *bare = strndup(symbol, length);
    if (!bare || !demangle_bare(bare, out))
        return false;
    buf_append_string(out, symbol + length);
    return !out->failed;
}
