#include "server/store/repair.h"

#include <endian.h>
#include <stdio.h>
#include <sys/stat.h>

#include "common/sha256.h"
#include "common/text.h"
#include "proto/htrace.h"
#include "proto/message.h"
#include "proto/record.h"

#define LARGEST_RECORD (RECORD_MAX_PAYLOAD + 4 * KIB)

void trace_facts_deinit(struct trace_facts *facts)
{
    message_destroy(TAKE(facts->header));
    message_destroy(TAKE(facts->stopped));
}

static bool read_header(int fd, struct htrace_header *header)
{
    uint8_t stored[HTRACE_HEADER_SIZE];
    return pread(fd, stored, sizeof stored, 0) == sizeof stored && htrace_header_decode(stored, header);
}

bool trace_is_finished(int fd)
{
    struct htrace_header header;
    return read_header(fd, &header) && header.duration;
}

static void learn(struct trace_facts *facts, const struct record *record)
{
    facts->end = MAX(facts->end, record->boottime);
    if (!facts->header && bytes_equal_string(record->name, RECORD_SESSION))
        sonde_error_destroy(message_unpack(&pb__session_header__descriptor, record->payload, &facts->header));
    AUTO_PB(Pb__JournalEntry) entry = NULL;
    if (bytes_equal_string(record->name, RECORD_JOURNAL))
        sonde_error_destroy(message_unpack(&pb__journal_entry__descriptor, record->payload, &entry));
    if (entry && !facts->stopped && entry->kind == PB__JOURNAL_ENTRY__KIND__STOPPED)
        facts->stopped = TAKE(entry);
}

// False at the first thing that is not a whole record. After a power cut that can be a run of zeros.
static bool read_record(FILE *in, struct buf *bytes, struct record *record)
{
    uint32_t prefix;
    if (fread(&prefix, sizeof prefix, 1, in) != 1 || !prefix || le32toh(prefix) > LARGEST_RECORD)
        return false;
    size_t size = le32toh(prefix);
    buf_clear(bytes);
    buf_append(bytes, &prefix, sizeof prefix);
    uint8_t *body = buf_reserve(bytes, size);
    if (!body || fread(body, size, 1, in) != 1)
        return false;
    bytes->size += size;
    return record_decode((struct bytes){ body, size }, record) && record->name.size;
}

// Sets the length, the count and the hash of `header` to those of the whole records.
static struct sonde_error *walk(int fd, const char *name, struct htrace_header *header, struct trace_facts *facts)
{
    AUTO_FD copy = dup(fd);
    FILE *in = copy < 0 || lseek(copy, HTRACE_HEADER_SIZE, SEEK_SET) < 0 ? NULL : fdopen(copy, "rb");
    if (!in)
        return sonde_error_errno("read %s", name);
    copy = -1;
    mbedtls_sha256_context hash;
    sha256_begin(&hash);
    header->length = HTRACE_HEADER_SIZE;
    header->segments = 0;
    SCOPED(buf) bytes = { 0 };
    for (struct record record; read_record(in, &bytes, &record);) {
        compat_sha256_update(&hash, bytes.data, bytes.size);
        header->length += bytes.size;
        header->segments += 2;
        learn(facts, &record);
    }
    compat_sha256_finish(&hash, header->sha256);
    mbedtls_sha256_free(&hash);
    // What we could not read must not be taken for the end, and cut off.
    struct sonde_error *err = ferror(in) ? sonde_error_errno("read %s", name) : NULL;
    fclose(in);
    return !err && bytes.failed ? sonde_error_no_memory() : err;
}

struct sonde_error *trace_examine_and_repair(int fd, const char *name, struct trace_facts *facts)
{
    struct htrace_header header;
    struct stat status;
    if (fstat(fd, &status) < 0 || !read_header(fd, &header))
        return sonde_error_create(SONDE_DATA_LOSS, "%s has lost its header", name);
    TRY(walk(fd, name, &header, facts));
    if (header.duration)
        return NULL;
    facts->dropped_bytes = (uint64_t)status.st_size - header.length;
    header.duration = facts->end > header.clocks.boottime ? facts->end - header.clocks.boottime : 1;
    uint8_t stored[HTRACE_HEADER_SIZE];
    htrace_header_encode(&header, stored);
    if (ftruncate(fd, (off_t)header.length) < 0 || fdatasync(fd) < 0 ||
        pwrite(fd, stored, sizeof stored, 0) != sizeof stored || fdatasync(fd) < 0)
        return sonde_error_errno("repair %s", name);
    return NULL;
}
