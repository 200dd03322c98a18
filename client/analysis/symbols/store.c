#include "client/analysis/symbols/store.h"

#include <stdio.h>
#include <sys/stat.h>

#include "client/analysis/input/mapped_file.h"
#include "client/analysis/symbols/symbols.h"
#include "common/file.h"
#include "proto/htrace_reader.h"
#include "proto/htrace_writer.h"
#include "proto/pb.h"

#define BATCH_SIZE MIB

// The field numbers of symbols.proto.
// clang-format off
enum { SYMBOLIZED_PATH = 1, SYMBOLIZED_BUILD_ID, SYMBOLIZED_STRINGS, SYMBOLIZED_ADDRESSES };
enum { ADDRESS_VALUE = 1, ADDRESS_FUNCTIONS, ADDRESS_FILES, ADDRESS_LINES };
// clang-format on

struct encoder {
    const struct trace *trace;
    struct buf payload, addresses;
    struct map indexes;
};

static void encoder_deinit(struct encoder *encoder)
{
    buf_deinit(&encoder->payload);
    buf_deinit(&encoder->addresses);
    map_deinit(&encoder->indexes);
}

static uint64_t index_of(struct encoder *encoder, string_id text)
{
    const uint64_t *known = map_find(&encoder->indexes, text);
    if (known)
        return *known;
    struct bytes bytes = strings_bytes(&encoder->trace->strings, text);
    pb_put_bytes(&encoder->payload, SYMBOLIZED_STRINGS, bytes.data, bytes.size);
    encoder->payload.failed |= !map_put(&encoder->indexes, text, encoder->indexes.count);
    return encoder->indexes.count - 1;
}

static void put_location(struct encoder *encoder, row_id first)
{
    const struct stacks *stacks = encoder->trace->stacks;
    struct buf *out = &encoder->addresses;
    index_of(encoder, 0);
    size_t begin = pb_begin(out, SYMBOLIZED_ADDRESSES);
    pb_put_uint(out, ADDRESS_VALUE, stacks->frames.items[first].address);
    for (row_id id = first; id == first || (id < stacks->frames.count && stacks->frames.items[id].inlined); id++) {
        pb_put_head(out, ADDRESS_FUNCTIONS, PB_VARINT,
                    index_of(encoder, stacks_function_of(encoder->trace, id)->symbol));
        pb_put_head(out, ADDRESS_FILES, PB_VARINT, index_of(encoder, stacks->frames.items[id].file));
        pb_put_head(out, ADDRESS_LINES, PB_VARINT, stacks->frames.items[id].line);
    }
    pb_end(out, begin);
}

static void end_record(struct encoder *encoder, const struct code_module *module, struct buf *batch)
{
    if (!encoder->addresses.size)
        return;
    pb_put_string(&encoder->payload, SYMBOLIZED_PATH, strings_get(&encoder->trace->strings, module->path));
    pb_put_string(&encoder->payload, SYMBOLIZED_BUILD_ID, strings_get(&encoder->trace->strings, module->build_id));
    buf_append(&encoder->payload, encoder->addresses.data, encoder->addresses.size);
    SCOPED(buf) record = { 0 };
    record_encode(&(struct record){ bytes_of_string(RECORD_SYMBOLS), buf_bytes(&encoder->payload) }, &record);
    htrace_put_record(batch, buf_bytes(&record));
    batch->failed |= record.failed || encoder->payload.failed || encoder->addresses.failed;
    buf_clear(&encoder->payload);
    buf_clear(&encoder->addresses);
    map_clear(&encoder->indexes);
}

static void put_symbols(const struct trace *trace, struct buf *batch, struct stored_symbols *stored)
{
    const struct stacks *stacks = trace->stacks;
    SCOPED(encoder) encoder = { trace };
    for (row_id module = 0; module < stacks->modules.count; module++) {
        size_t before = stored->addresses;
        for (row_id id = 0; id < stacks->frames.count; id++) {
            const struct stack_frame *frame = &stacks->frames.items[id];
            if (!frame->from_debug_file || frame->inlined || stacks_function_of(trace, id)->module != module)
                continue;
            put_location(&encoder, id);
            stored->addresses++;
            if (encoder.payload.size + encoder.addresses.size >= BATCH_SIZE)
                end_record(&encoder, &stacks->modules.items[module], batch);
        }
        end_record(&encoder, &stacks->modules.items[module], batch);
        stored->modules += stored->addresses > before;
    }
}

static struct sonde_error *write_batch(struct htrace_writer *writer, struct buf *batch)
{
    TRY(batch->failed ? sonde_error_no_memory() : htrace_writer_append(writer, buf_bytes(batch)));
    buf_clear(batch);
    return NULL;
}

static bool opens_trace(struct bytes name)
{
    size_t size = strlen(RECORD_CONFIG_SUFFIX);
    return bytes_equal_string(name, RECORD_SESSION) ||
           (name.size > size && memcmp(name.data + name.size - size, RECORD_CONFIG_SUFFIX, size) == 0);
}

// Takes the records off the front of `rest`, up to another section or to damage. Earlier symbols are left out, since
// the import has merged them into `symbols`.
static struct sonde_error *copy_records(struct htrace_writer *writer, struct bytes *rest, struct buf *symbols)
{
    SCOPED(buf) batch = { 0 };
    struct htrace_reader reader = { 0 };
    for (struct htrace_item item;; rest->data += item.size, rest->size -= item.size) {
        htrace_reader_next(&reader, *rest, true, &item);
        bool is_record = item.kind == HTRACE_ITEM_RECORD;
        if (!is_record || batch.size >= BATCH_SIZE || (symbols->size && !opens_trace(item.record.name))) {
            TRY(write_batch(writer, &batch));
            TRY(write_batch(writer, symbols));
        }
        if (!is_record)
            return NULL;
        if (!bytes_equal_string(item.record.name, RECORD_SYMBOLS))
            buf_append(&batch, rest->data, item.size);
    }
}

static struct sonde_error *write_trace(int fd, const char *name, struct bytes input, const struct htrace_header *header,
                                       struct buf *symbols)
{
    int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    if (copy < 0)
        return sonde_error_errno("write %s", name);
    AUTO(htrace_writer) writer = NULL;
    struct bytes rest = { input.data + HTRACE_HEADER_SIZE, input.size - HTRACE_HEADER_SIZE };
    TRY(htrace_writer_create(copy, name, &header->clocks, &writer));
    TRY(copy_records(writer, &rest, symbols));
    // A file that was cut must go on saying so.
    if (header->duration && input.size >= header->length)
        TRY(htrace_writer_finish(writer, header->duration));
    if (lseek(fd, 0, SEEK_END) < 0 || !file_write_all(fd, rest.data, rest.size) || fsync(fd) < 0)
        return sonde_error_errno("write %s", name);
    return NULL;
}

static struct sonde_error *replace(const char *output, mode_t mode, struct bytes input,
                                   const struct htrace_header *header, struct buf *symbols)
{
    struct stat existing;
    if (stat(output, &existing) == 0 && !S_ISREG(existing.st_mode))
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "%s is not a regular file", output);
    AUTO_FREE char *target = realpath(output, NULL);
    SCOPED(buf) temporary = { 0 };
    buf_printf(&temporary, "%s.XXXXXX", target ? target : output);
    AUTO_FD fd = temporary.failed ? -1 : mkostemp((char *)buf_string(&temporary), O_CLOEXEC);
    if (fd < 0)
        return sonde_error_errno("create a file beside %s", output);
    struct sonde_error *err = write_trace(fd, output, input, header, symbols);
    if (!err && (fchmod(fd, mode) < 0 || rename(buf_string(&temporary), target ? target : output) < 0))
        err = sonde_error_errno("write %s", output);
    if (err)
        unlink(buf_string(&temporary));
    return err;
}

struct sonde_error *symbols_store(const struct trace *trace, const char *path, const char *output,
                                  struct stored_symbols *ret)
{
    SCOPED(mapped_file) file = { 0 };
    struct stat status;
    struct htrace_header header;
    AUTO_FD fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (fd < 0 || fstat(fd, &status) < 0)
        return sonde_error_errno("open %s", path);
    if (S_ISREG(status.st_mode))
        TRY(sonde_error_wrap(mapped_file_init(&file, fd), "read %s", path));
    if (file.bytes.size < HTRACE_HEADER_SIZE || !htrace_header_decode(file.bytes.data, &header) ||
        header.type != HTRACE_RECORDS)
        return sonde_error_create(SONDE_INVALID_ARGUMENT,
                                  "%s is not a plain .htrace, the only kind of file that can keep symbols; "
                                  "give --symbols to the command that reads it",
                                  path);
    SCOPED(buf) symbols = { 0 };
    *ret = (struct stored_symbols){ 0 };
    put_symbols(trace, &symbols, ret);
    if (!ret->addresses)
        return sonde_error_create(SONDE_NOT_FOUND, "found no symbols for the stacks of %s; nothing was written", path);
    return replace(output, status.st_mode & ACCESSPERMS, file.bytes, &header, &symbols);
}
