#include "client/viewer/page.h"

#include <mbedtls/base64.h>
#include <zlib.h>

#include "common/sha256.h"

static const char script[] =
#include "client/viewer/viewer.js.inc"
    ;

static const char style[] =
#include "client/viewer/style.css.inc"
    ;

static void put_base64(struct buf *out, struct bytes data)
{
    size_t room = (data.size + 2) / 3 * 4 + 1, size = 0;
    uint8_t *end = buf_reserve(out, room);
    if (end && mbedtls_base64_encode(end, room, &size, data.data, data.size) == 0)
        out->size += size;
}

static void put_allowance(struct buf *out, const char *directive, const char *text)
{
    uint8_t digest[SHA256_SIZE];
    mbedtls_sha256_context hash;
    sha256_begin(&hash);
    compat_sha256_update(&hash, text, strlen(text));
    compat_sha256_finish(&hash, digest);
    mbedtls_sha256_free(&hash);
    buf_printf(out, "; %s 'sha256-", directive);
    put_base64(out, (struct bytes){ digest, sizeof digest });
    buf_append_byte(out, '\'');
}

void page_put_policy(struct buf *out, bool served)
{
    buf_append_string(out, "default-src 'none'; base-uri 'none'; form-action 'none'; img-src data:; "
                           "require-trusted-types-for 'script'");
    put_allowance(out, "script-src", script);
    put_allowance(out, "style-src", style);
    if (served)
        buf_append_string(out, "; connect-src 'self'");
}

// As base64, in which no name from the trace can mean anything to the HTML parser.
static struct sonde_error *put_data(struct buf *out, struct bytes update)
{
    SCOPED(buf) packed = { 0 };
    uLongf size = compressBound(update.size);
    uint8_t *to = buf_reserve(&packed, size);
    if (!to || compress2(to, &size, update.data, update.size, 3) != Z_OK)
        return sonde_error_no_memory();
    // A browser's strings end at 512 MiB.
    if (size > 350 * MIB)
        return sonde_error_create(SONDE_OUT_OF_RANGE, "the trace is too large for one page; choose a part with --from, "
                                                      "--to or --process, or use 'sonde view'");
    buf_append_string(out, "<script type=\"application/octet-stream\" id=\"trace\">");
    put_base64(out, (struct bytes){ to, size });
    buf_append_string(out, "</script>\n");
    return NULL;
}

struct sonde_error *page_put(struct buf *out, const struct bytes *update)
{
    buf_append_string(out, "<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n"
                           "<meta http-equiv=\"Content-Security-Policy\" content=\"");
    page_put_policy(out, !update);
    buf_printf(out,
               "\">\n<meta name=\"viewport\" content=\"width=device-width\">\n<link rel=\"icon\" href=\"data:,\">\n"
               "<title>Sonde</title>\n<style>%s</style>\n<body>\n",
               style);
    if (update)
        TRY(put_data(out, *update));
    buf_printf(out, "<script>%s</script>\n", script);
    return out->failed ? sonde_error_no_memory() : NULL;
}
