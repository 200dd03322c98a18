// Inputs that hold another: gzip, zlib, zip, zstd, and text in UTF-16. All are read as streams, so stdin works too.
#include <endian.h>
#include <errno.h>
#include <iconv.h>
#define ZLIB_CONST
#include <zlib.h>
#include <zstd.h>

#include "client/analysis/input/format.h"
#include "client/analysis/track/health.h"
#include "common/units.h"

// Traces shrink to a tenth or a fiftieth. What swells far more is made to fill the memory.
#define FREE_SIZE (256 * MIB)

enum {
    MAX_RATIO = 200
};

struct unpacker {
    struct input input;
    // Takes from `from` and gives to `to`; sets `done`, or `damage` to the reason.
    size_t (*step)(struct unpacker *unpacker, struct bytes *from, uint8_t *to, size_t size);
    const char *kind, *damage;
    bool done, whole; // `whole`: the stream may end here.
    uint32_t crc;
    z_stream zlib;
    ZSTD_DStream *zstd;
    iconv_t text;
};

static void unpacker_deinit(struct unpacker *unpacker)
{
    input_deinit(&unpacker->input);
    inflateEnd(&unpacker->zlib);
    ZSTD_freeDStream(unpacker->zstd);
    if (unpacker->text && unpacker->text != (iconv_t)-1)
        iconv_close(unpacker->text);
}

static struct sonde_error *count_unpacked(struct input *input, size_t size)
{
    struct input *file = input;
    while (file->outer)
        file = file->outer;
    file->unpacked += size;
    if (file->unpacked <= FREE_SIZE || file->unpacked / MAX_RATIO <= file->offset)
        return NULL;
    return sonde_error_create(
        SONDE_RESOURCE_EXHAUSTED,
        "it unpacks to more than %s and over %d times its size, which is the limit; unpack it yourself if you trust it",
        units_size(FREE_SIZE).text, MAX_RATIO);
}

static size_t read_unpacked(struct input *input, uint8_t *to, size_t size)
{
    struct unpacker *unpacker = CONTAINER_OF(input, struct unpacker, input);
    size_t produced = 0;
    while (!produced && !unpacker->done) {
        struct bytes from = input_peek(input->outer, 16), rest = from;
        produced = unpacker->step(unpacker, &rest, to, size);
        input_skip(input->outer, from.size - rest.size);
        bool stuck = !produced && rest.size == from.size && !unpacker->done;
        if (unpacker->damage) {
            input_mark_place(input->outer, "byte", input->outer->offset);
            health_damage(input->trace, "the %s data is damaged (%s); the rest is lost", unpacker->kind,
                          unpacker->damage);
        } else if (stuck && !unpacker->whole) {
            health_warn(input->trace, "cut", "%s is cut inside its %s data", input_name(input), unpacker->kind);
        }
        unpacker->done |= stuck || unpacker->damage;
    }
    input->error = count_unpacked(input, produced);
    return input->error ? 0 : produced;
}

static struct sonde_error *unpack(struct unpacker *unpacker)
{
    struct sonde_error *err = format_read(&unpacker->input);
    if (err && unpacker->damage)
        return sonde_error_hint(err, "its %s data is damaged (%s)", unpacker->kind, unpacker->damage);
    return sonde_error_wrap(err, "inside %s", unpacker->kind);
}

#define UNPACKER(outer_input, step_function, kind_name)                                                                \
    {                                                                                                                  \
        { (outer_input)->trace, read_unpacked, outer_input, (outer_input)->name }, step_function, kind_name            \
    }

static bool is_gzip(struct bytes head)
{
    return bytes_start_with(head, "\x1f\x8b");
}

static size_t inflate_step(struct unpacker *unpacker, struct bytes *from, uint8_t *to, size_t size)
{
    z_stream *zlib = &unpacker->zlib;
    // gzip files may be joined end to end.
    if (unpacker->whole && (!is_gzip(*from) || inflateReset(zlib) != Z_OK)) {
        unpacker->done = true;
        return 0;
    }
    zlib->next_in = from->data;
    zlib->avail_in = (uInt)MIN(from->size, MIB);
    zlib->next_out = to;
    zlib->avail_out = (uInt)size;
    int result = inflate(zlib, Z_NO_FLUSH);
    scan_skip(from, MIN(from->size, MIB) - zlib->avail_in);
    unpacker->whole = result == Z_STREAM_END;
    if (result != Z_OK && result != Z_STREAM_END && result != Z_BUF_ERROR)
        unpacker->damage = zlib->msg ? zlib->msg : zError(result);
    return size - zlib->avail_out;
}

static struct sonde_error *read_deflated(struct input *input)
{
    enum {
        EITHER_HEADER = 32
    };
    SCOPED(unpacker) unpacker = UNPACKER(input, inflate_step, is_gzip(input_peek(input, 2)) ? "gzip" : "zlib");
    return inflateInit2(&unpacker.zlib, MAX_WBITS + EITHER_HEADER) == Z_OK ? unpack(&unpacker)
                                                                           : sonde_error_no_memory();
}

static bool recognise_deflated(struct bytes head)
{
    return is_gzip(head) || (head.size > 2 && (head.data[0] & 0x8f) == Z_DEFLATED &&
                             (head.data[0] << 8 | head.data[1]) % 31 == 0 && !(head.data[1] & 0x20));
}

const struct format deflated_format = { "gzip", recognise_deflated, read_deflated, true };

static size_t zstd_step(struct unpacker *unpacker, struct bytes *from, uint8_t *to, size_t size)
{
    ZSTD_inBuffer in = { from->data, from->size };
    ZSTD_outBuffer out = { to, size };
    size_t result = ZSTD_decompressStream(unpacker->zstd, &out, &in);
    scan_skip(from, in.pos);
    if (ZSTD_isError(result))
        unpacker->damage = ZSTD_getErrorName(result);
    else if (in.pos || out.pos)
        unpacker->whole = !result;
    return out.pos;
}

static struct sonde_error *read_zstd(struct input *input)
{
    SCOPED(unpacker) unpacker = UNPACKER(input, zstd_step, "zstd");
    return (unpacker.zstd = ZSTD_createDStream()) ? unpack(&unpacker) : sonde_error_no_memory();
}

// pzstd starts with a skippable frame.
static bool recognise_zstd(struct bytes head)
{
    return bytes_start_with(head, "\x28\xb5\x2f\xfd") || bytes_start_with(head, "\x50\x2a\x4d\x18");
}

const struct format zstd_format = { "zstd", recognise_zstd, read_zstd, true };

// As PowerShell saves what is redirected into a file.
static size_t utf16_step(struct unpacker *unpacker, struct bytes *from, uint8_t *to, size_t size)
{
    char *in = (char *)from->data, *out = (char *)to;
    size_t in_left = from->size, out_left = size;
    if (in_left && iconv(unpacker->text, &in, &in_left, &out, &out_left) == (size_t)-1 && errno == EILSEQ)
        in_left -= MIN(in_left, 2);
    scan_skip(from, from->size - in_left);
    unpacker->whole = !from->size;
    return size - out_left;
}

static struct sonde_error *read_utf16(struct input *input)
{
    SCOPED(unpacker) unpacker = UNPACKER(input, utf16_step, "UTF-16");
    unpacker.text = iconv_open("UTF-8", "UTF-16");
    return unpacker.text == (iconv_t)-1 ? sonde_error_errno("convert from UTF-16") : unpack(&unpacker);
}

static bool recognise_utf16(struct bytes head)
{
    return bytes_start_with(head, "\xff\xfe") || bytes_start_with(head, "\xfe\xff");
}

const struct format utf16_format = { "UTF-16", recognise_utf16, read_utf16, true };

#define ZIP_ENTRY_MAGIC "PK\3\4"

enum {
    ZIP_ENCRYPTED = 1,
    ZIP_SIZES_FOLLOW = 8,
    ZIP_STORED = 0,
    ZIP_DESCRIPTOR_SIZE = 24
};

struct __attribute__((packed)) zip_entry {
    char magic[4];
    uint16_t version, flags, method, time, date;
    uint32_t crc, packed_size, size;
    uint16_t name_size, extra_size;
};

static size_t zip_step(struct unpacker *unpacker, struct bytes *from, uint8_t *to, size_t size)
{
    size = inflate_step(unpacker, from, to, size);
    unpacker->crc = (uint32_t)crc32(unpacker->crc, to, (uInt)size);
    return size;
}

// Folders are empty, and archives often hold notes besides the trace.
static struct sonde_error *read_member(struct input *member, size_t *traces)
{
    if (format_recognise(member)) {
        ++*traces;
        TRY(sonde_error_wrap(format_read(member), "%s", input_name(member)));
    } else if (input_peek(member, 1).size) {
        health_note(member->trace, "skipped", "%s is not a trace", input_name(member));
    }
    input_discard(member, UINT64_MAX);
    return TAKE(member->error);
}

static struct sonde_error *read_zip_entry(struct input *input, const struct zip_entry *entry, string_id name,
                                          size_t *traces)
{
    uint16_t flags = le16toh(entry->flags), method = le16toh(entry->method);
    bool size_known = entry->packed_size != UINT32_MAX && (!(flags & ZIP_SIZES_FOLLOW) || entry->packed_size);
    if (flags & ZIP_ENCRYPTED || (method != Z_DEFLATED && (method != ZIP_STORED || !size_known)))
        return sonde_error_create(SONDE_UNIMPLEMENTED,
                                  "it is a zip that is encrypted or packed in a rare way; unpack it first");
    if (method == ZIP_STORED) {
        SCOPED(input_part) part;
        input_part_init(&part, input, le32toh(entry->packed_size));
        part.input.name = name;
        return read_member(&part.input, traces);
    }
    SCOPED(unpacker) unpacker = UNPACKER(input, zip_step, "zip");
    unpacker.input.name = name;
    if (inflateInit2(&unpacker.zlib, -MAX_WBITS) != Z_OK)
        return sonde_error_no_memory();
    TRY(read_member(&unpacker.input, traces));
    if (unpacker.whole && !(flags & ZIP_SIZES_FOLLOW) && unpacker.crc != le32toh(entry->crc))
        health_warn(input->trace, "damage", "%s does not match its checksum", input_name(&unpacker.input));
    return NULL;
}

// Passes over the sizes that may follow an entry. False where the archive's directory starts.
static bool find_zip_entry(struct input *input)
{
    struct bytes next = input_peek(input, ZIP_DESCRIPTOR_SIZE + sizeof(struct zip_entry)), before;
    next.size = MIN(next.size, ZIP_DESCRIPTOR_SIZE + strlen(ZIP_ENTRY_MAGIC));
    if (!scan_until(&next, ZIP_ENTRY_MAGIC, &before))
        return false;
    input_skip(input, before.size);
    return input_peek(input, 0).size >= sizeof(struct zip_entry);
}

static struct sonde_error *read_zip(struct input *input)
{
    size_t traces = 0;
    for (struct zip_entry entry; find_zip_entry(input);) {
        memcpy(&entry, input_peek(input, sizeof entry).data, sizeof entry);
        input_skip(input, sizeof entry);
        size_t name_size = le16toh(entry.name_size);
        struct bytes name = input_peek(input, name_size);
        string_id full_name =
            trace_intern_format(input->trace, "%s:%.*s", input_name(input), (int)MIN(name.size, name_size), name.data);
        input_discard(input, name_size + le16toh(entry.extra_size));
        TRY(read_zip_entry(input, &entry, full_name, &traces));
    }
    return traces ? NULL : sonde_error_create(SONDE_INVALID_ARGUMENT, "it is a zip that holds no trace");
}

static bool recognise_zip(struct bytes head)
{
    return bytes_start_with(head, ZIP_ENTRY_MAGIC) || bytes_start_with(head, "PK\5\6");
}

const struct format zip_format = { "zip", recognise_zip, read_zip, true };
