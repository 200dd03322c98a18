#include "client/analysis/input/format.h"

#include "client/analysis/track/health.h"

#define HEAD_SIZE (64 * KIB)

enum {
    MAX_WRAPPERS = 4
};

// Each is `const struct format NAME_format`. Those with a magic number come before those that are guessed.
// clang-format off
#define FORMATS(X) \
    X(htrace) \
    X(perf_data) \
    X(zip) \
    X(zstd) \
    X(deflated) \
    X(utf16) \
    X(chrome_json) \
    X(ftrace_text)
// clang-format on

#define DECLARE(name) extern const struct format name##_format;
#define ADDRESS(name) &name##_format,

FORMATS(DECLARE)

static const struct format *const formats[] = { FORMATS(ADDRESS) };

#define MAGIC(offset, text) offset, sizeof text - 1, text

static const struct {
    size_t offset, size;
    const char *magic, *what;
} strangers[] = {
    { MAGIC(0, "2ELIFREP"), "a perf.data from a big-endian machine, which sonde cannot read" },
    { MAGIC(0, "\177ELF"), "an ELF program or library, not a trace" },
    { MAGIC(0, "SQLite format 3"), "an SQLite database, not a trace; open it with sqlite3" },
    { MAGIC(0, "\x17\x08\x44tracing"), "a trace-cmd trace.dat; import the text that 'trace-cmd show' prints" },
    { MAGIC(0, "\3757zXZ"), "compressed with xz; use 'xz -dc FILE | sonde ... -'" },
    { MAGIC(0, "BZh"), "compressed with bzip2; use 'bzip2 -dc FILE | sonde ... -'" },
    { MAGIC(0, "\x04\x22\x4d\x18"), "compressed with lz4; use 'lz4 -dc FILE | sonde ... -'" },
    { MAGIC(257, "ustar"), "a tar archive; unpack it first" },
    { MAGIC(0, "\x89PNG"), "a PNG image, not a trace" },
    { MAGIC(0, "\xff\xd8\xff"), "a JPEG image, not a trace" },
    { MAGIC(0, "%PDF"), "a PDF document, not a trace" },
    { MAGIC(0, "\xd4\xc3\xb2\xa1"), "a packet capture, not a trace" },
    { MAGIC(0, "-----BEGIN "), "a PEM certificate or key, not a trace" },
    { MAGIC(0, "#!"), "a script, not a trace" },
    { MAGIC(0, "<"), "an HTML or XML document, not a trace" },
};

static bool is_text(struct bytes head)
{
    for (size_t i = 0; i < head.size; i++)
        if (head.data[i] < '\t' || (head.data[i] > '\r' && head.data[i] < 0x1b))
            return false;
    return true;
}

static struct sonde_error *refuse(struct bytes head)
{
    if (!head.size)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "it is empty");
    for (size_t i = 0; i < COUNT_OF(strangers); i++)
        if (head.size >= strangers[i].offset + strangers[i].size &&
            memcmp(head.data + strangers[i].offset, strangers[i].magic, strangers[i].size) == 0)
            return sonde_error_create(SONDE_INVALID_ARGUMENT, "it is %s", strangers[i].what);
    const char *what = is_text(head) ? "text, but not a trace" : "not a trace";
    if (!is_text(head) && head.data[0] == '\n')
        what = "protobuf, perhaps a Perfetto trace ('traceconv systrace' converts those)";
    return sonde_error_create(SONDE_INVALID_ARGUMENT,
                              "it is %s; sonde reads .htrace, perf.data, ftrace text, trace-event JSON and "
                              ".appletrace, also in gzip, zlib, zip or zstd",
                              what);
}

static struct bytes peek_head(struct input *input)
{
    struct bytes head = input_peek(input, HEAD_SIZE);
    return (struct bytes){ head.data, MIN(head.size, HEAD_SIZE) };
}

const struct format *format_recognise(struct input *input)
{
    static const char utf8_mark[] = "\xef\xbb\xbf";
    if (!input->offset && bytes_start_with(peek_head(input), utf8_mark))
        input_skip(input, strlen(utf8_mark));
    struct bytes head = peek_head(input);
    for (size_t i = 0; i < COUNT_OF(formats) && head.size; i++)
        if (formats[i]->recognise(head))
            return formats[i];
    return NULL;
}

static struct sonde_error *read_as(const struct format *format, struct input *input)
{
    size_t wrappers = 0;
    for (const struct input *outer = input->outer; outer; outer = outer->outer)
        wrappers++;
    if (wrappers > MAX_WRAPPERS)
        return sonde_error_create(SONDE_RESOURCE_EXHAUSTED, "it is packed more than %d times over, which is the limit",
                                  MAX_WRAPPERS);
    if (!format->wraps)
        health_describe(input->trace, "format", "%s", format->name);
    return format->read(input);
}

struct sonde_error *format_read(struct input *input)
{
    const struct format *format = format_recognise(input);
    AUTO(sonde_error) err = format ? read_as(format, input) : refuse(peek_head(input));
    // What broke the input explains whatever its reader made of that.
    return input->error ? TAKE(input->error) : TAKE(err);
}
