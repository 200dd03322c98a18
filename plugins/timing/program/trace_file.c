#include "plugins/timing/program/trace_file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include "plugins/agent/runtime/agent.h"
#include "proto/htrace.h"
#include "proto/pb.h"
#include "proto/timing.pb-c.h"

#define VARIABLE "SONDE_TRACE_FILE"

enum {
    FIRST_CHUNK = 4 * 1024, // Chunks double, so that an idle thread wastes little.
    LARGEST_CHUNK = 256 * 1024,
    LONGEST_EVENT = 5 * PB_MAX_VARINT + 2 * SONDE_TRACE_MAX_TEXT,
    PADDED_LENGTH = 4,
};

// A thread's present record.
struct chunk {
    uint8_t *mapping, *next;
    uint32_t mapped, size;
    uint64_t time, events;
};

static struct {
    char path[PATH_MAX];
    ino_t inode;
    uint8_t *header; // Shared with every process that writes the file. The mapping also keeps the file's lock.
    pthread_key_t thread_key;
    atomic_bool has_failed;
} file;

static AGENT_THREAD_LOCAL struct chunk chunk;

static bool fail(const char *path)
{
    const char *parts[] = { "sonde: ", VARIABLE, ": cannot write ", path, ": ", strerror(errno), "\n" };
    struct iovec line[COUNT_OF(parts)];
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        line[i] = (struct iovec){ (char *)parts[i], strlen(parts[i]) };
    if (!atomic_exchange(&file.has_failed, true))
        (void)!writev(STDERR_FILENO, line, COUNT_OF(line));
    return false;
}

static void release_chunk(void *unused)
{
    size_t size = chunk.mapped; // A handler may map another chunk as soon as this one is taken.
    atomic_signal_fence(memory_order_seq_cst);
    agent_unmap(TAKE(chunk.mapping), size);
}

static void forget_parent(void)
{
    release_chunk(NULL);
    chunk = (struct chunk){ 0 };
}

// The first process empties the file. Those that start while it runs add to it.
static bool claim(int fd)
{
    if (flock(fd, LOCK_EX | LOCK_NB) == 0) {
        uint8_t header[HTRACE_HEADER_SIZE];
        htrace_header_encode(&(struct htrace_header){ .length = sizeof header, .clocks = clock_snapshot_take() },
                             header);
        if (ftruncate(fd, 0) < 0 || write(fd, header, sizeof header) != sizeof header)
            return false;
    }
    struct stat status;
    if (flock(fd, LOCK_SH) < 0 || fstat(fd, &status) < 0)
        return false;
    file.inode = status.st_ino;
    errno = EINVAL;
    return status.st_size >= HTRACE_HEADER_SIZE && (file.header = agent_map(NULL, HTRACE_HEADER_SIZE, fd, 0));
}

static bool open_file(const char *pattern)
{
    char name[PATH_MAX];
    const char *pid = strstr(pattern, "%p");
    if (pid)
        snprintf(name, sizeof name, "%.*s%d%s", (int)(pid - pattern), pattern, getpid(), pid + 2);
    const char *path = pid ? name : pattern;
    AUTO_FD fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (fd < 0 || !realpath(path, file.path) || !claim(fd) ||
        (errno = pthread_key_create(&file.thread_key, release_chunk)) ||
        (errno = pthread_atfork(NULL, NULL, forget_parent)))
        return fail(path);
    return true;
}

bool trace_file_open(void)
{
    int error = errno;
    const char *pattern = secure_getenv(VARIABLE);
    bool is_open = pattern && *pattern && open_file(pattern);
    errno = error;
    return is_open;
}

void trace_file_give_up(void)
{
    errno = ENOBUFS;
    fail(file.path);
}

// A duration marks the file as finished.
__attribute__((destructor)) static void finish(void)
{
    struct htrace_header header;
    if (!file.header || file.has_failed || !htrace_header_decode(file.header, &header))
        return;
    uint64_t duration = htole64(clock_boottime() - header.clocks.boottime);
    memcpy(file.header + HTRACE_DURATION_AT, &duration, sizeof duration);
}

static uint8_t *put_number(uint8_t *to, uint32_t field, uint64_t value)
{
    return pb_write_varint(pb_write_varint(to, field << 3 | PB_VARINT), value);
}

// Opens a field that reaches to `end`. Its length always takes PADDED_LENGTH bytes.
static uint8_t *put_up_to(uint8_t *to, uint32_t field, const uint8_t *end)
{
    *to++ = (uint8_t)(field << 3 | PB_BYTES);
    size_t length = (size_t)(end - to) - PADDED_LENGTH;
    for (int i = 1; i <= PADDED_LENGTH; i++, length >>= 7)
        *to++ = (uint8_t)((length & 0x7f) | (i < PADDED_LENGTH ? 0x80 : 0));
    return to;
}

static uint8_t *put_string(uint8_t *to, uint32_t field, const char *text)
{
    size_t size = strnlen(text, NAME_MAX);
    return mempcpy(pb_write_varint(pb_write_varint(to, field << 3 | PB_BYTES), size), text, size);
}

// TimingRecord.definitions, with one StackThread.
static uint8_t *put_thread(uint8_t *to, uint32_t id)
{
    char name[16] = "";
    prctl(PR_GET_NAME, name);
    uint8_t *thread = to + 1 + PADDED_LENGTH, *end = thread + 1 + PADDED_LENGTH;
    end = put_number(put_number(put_number(end, 1, id), 2, (uint64_t)getpid()), 3, (uint64_t)gettid());
    end = put_string(put_string(end, 4, name), 5, program_invocation_short_name);
    put_up_to(to, 1, end);
    put_up_to(thread, 5, end);
    return end;
}

// A ProfilerPluginData, its TimingRecord, that one's TimingBatch and its events all end where the chunk does.
static uint8_t *put_record(uint8_t *start, uint32_t thread_id)
{
    const uint8_t *end = start + chunk.size;
    uint8_t *to = put_up_to(put_string(start + HTRACE_PREFIX_SIZE, 1, "sections-plugin"), 3, end);
    to = put_up_to(put_thread(to, thread_id), 2, end);
    to = put_up_to(put_number(put_number(put_number(to, 1, thread_id), 2, chunk.time), 3, chunk.events), 4, end);
    uint32_t prefix = htole32(chunk.size - HTRACE_PREFIX_SIZE);
    memcpy(start, &prefix, sizeof prefix);
    return to;
}

// The file is opened anew each time, because the program may close any descriptor.
static bool map_chunk(void)
{
    AUTO_FD fd = open(file.path, O_RDWR | O_CLOEXEC);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return false;
    errno = ESTALE;
    if (status.st_ino != file.inode)
        return false;
    chunk.size = MIN(MAX(2 * chunk.size, FIRST_CHUNK), LARGEST_CHUNK);
    uint64_t offset = atomic_fetch_add((_Atomic uint64_t *)(file.header + HTRACE_LENGTH_AT), chunk.size);
    uint32_t segments = atomic_fetch_add((_Atomic uint32_t *)(file.header + HTRACE_SEGMENTS_AT), 2);
    uint32_t skipped = (uint32_t)(offset % (uint64_t)getpagesize());
    chunk.mapped = skipped + chunk.size;
    errno = EFBIG;
    // A write to a hole would be a SIGBUS when the disk is full.
    if (offset > SIZE_MAX || (errno = posix_fallocate(fd, (off_t)offset, chunk.size)) ||
        !(chunk.mapping = agent_map(NULL, chunk.mapped, fd, (size_t)offset - skipped)))
        return false;
    chunk.next = put_record(chunk.mapping + skipped, segments / 2 + 1);
    pthread_setspecific(file.thread_key, &chunk);
    return true;
}

static bool next_chunk(uint64_t time)
{
    int error = errno, cancellation;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
    release_chunk(NULL);
    chunk.time = time;
    bool is_mapped = !file.has_failed && (map_chunk() || fail(file.path));
    pthread_setcancelstate(cancellation, NULL);
    errno = error;
    return is_mapped;
}

static uint8_t *put_text(uint8_t *to, struct bytes text)
{
    to = pb_write_varint(to, text.size << 1 | 1);
    return text.size ? mempcpy(to, text.data, text.size) : to;
}

static uint8_t *put_event(uint8_t *to, uint64_t delta, const struct section_event *event)
{
    if (event->type == SONDE_TRACE_END)
        return pb_write_varint(to, delta << 2 | PB__TIMING_BATCH__KIND__END);
    if (event->type == SONDE_TRACE_BEGIN)
        to = pb_write_varint(to, delta << 2 | PB__TIMING_BATCH__KIND__BEGIN);
    else
        to = pb_write_varint(pb_write_varint(to, delta << 2 | PB__TIMING_BATCH__KIND__OTHER), event->type);
    to = put_text(to, event->name);
    unsigned operands = section_operands(event->type);
    if (operands & SECTION_HAS_DETAIL)
        to = put_text(to, event->detail);
    if (operands & SECTION_HAS_VALUE)
        to = pb_write_varint(to, section_operand(event->type, event->value));
    return to;
}

void trace_file_write(uint64_t time, const struct section_event *event)
{
    time = MAX(time, chunk.time);
    size_t room = chunk.mapping ? (size_t)(chunk.mapping + chunk.mapped - chunk.next) : 0;
    if (room < 5 * PB_MAX_VARINT + event->name.size + event->detail.size && !next_chunk(time))
        return;
    uint8_t encoded[LONGEST_EVENT];
    encoded[1] = 0;
    size_t size = (size_t)(put_event(encoded, time - chunk.time, event) - encoded);
    // Two zeros end the events, so they are overwritten last: a crash leaves no half of an event.
    if (size > 2)
        memcpy(chunk.next + 2, encoded + 2, size - 2);
    atomic_thread_fence(memory_order_release);
    memcpy(chunk.next, encoded, 2);
    chunk.next += size;
    chunk.time = time;
    chunk.events++;
}
