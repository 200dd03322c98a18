#include "server/grpc/wire.h"

#include <endian.h>

#include "common/clock.h"
#include "common/text.h"

#define HOUR (3600 * NS_PER_S)
#define YEAR (HOUR * 24 * 365)

enum {
    TIMEOUT_DIGITS = 9,    // The specification has 8, but some clients round up to 100000000.
    LONGEST_MESSAGE = 4096 // By default, clients take 8 KiB of trailers.
};

struct grpc_prefix grpc_prefix_read(const uint8_t from[GRPC_PREFIX_SIZE])
{
    uint32_t size;
    memcpy(&size, from + 1, sizeof size);
    return (struct grpc_prefix){ .flag = from[0], .size = be32toh(size) };
}

void grpc_prefix_write(uint32_t size, uint8_t to[GRPC_PREFIX_SIZE])
{
    size = htobe32(size);
    to[0] = 0;
    memcpy(to + 1, &size, sizeof size);
}

bool grpc_parse_timeout(struct bytes text, uint64_t *ret)
{
    static const struct {
        uint8_t letter;
        uint64_t ns;
    } units[] = {
        { 'H', HOUR }, { 'M', 60 * NS_PER_S }, { 'S', NS_PER_S }, { 'm', NS_PER_MS }, { 'u', NS_PER_US }, { 'n', 1 },
    };
    if (text.size < 2 || text.size > TIMEOUT_DIGITS + 1)
        return false;
    uint64_t count = 0;
    for (size_t i = 0; i < text.size - 1; i++) {
        if (text.data[i] < '0' || text.data[i] > '9')
            return false;
        count = count * 10 + (text.data[i] - '0');
    }
    for (size_t i = 0; i < COUNT_OF(units); i++) {
        if (units[i].letter == text.data[text.size - 1]) {
            *ret = count > YEAR / units[i].ns ? GRPC_NO_TIMEOUT : count * units[i].ns;
            return true;
        }
    }
    return false;
}

void grpc_append_status_message(struct buf *out, const char *text)
{
    struct bytes all = bytes_of_string(text);
    size_t limit = out->size + LONGEST_MESSAGE;
    for (size_t at = 0; at < all.size && out->size < limit;) {
        uint32_t code_point;
        size_t size = text_decode_utf8(all.data + at, all.size - at, &code_point);
        // A header's value must not begin or end with a space.
        bool inside = at > 0 && at + 1 < all.size && out->size + 1 < limit;
        if (!size)
            buf_append_byte(out, '?');
        else if (code_point == ' ' ? inside : code_point > ' ' && code_point <= '~' && code_point != '%')
            buf_append_byte(out, (uint8_t)code_point);
        else
            for (size_t i = 0; i < size; i++)
                buf_printf(out, "%%%02X", all.data[at + i]);
        at += MAX(size, 1);
    }
}

bool grpc_is_content_type(struct bytes text)
{
    const uint8_t *parameters = text.size ? memchr(text.data, ';', text.size) : NULL;
    if (parameters)
        text.size = (size_t)(parameters - text.data);
    return bytes_equal_string(text, "application/grpc") || bytes_equal_string(text, "application/grpc+proto");
}
