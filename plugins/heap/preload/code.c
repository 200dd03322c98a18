// Tells the plugin where code is mapped. It cannot look for itself: the program may have ended before it gets to that.
#include <errno.h>
#include <string.h>
#include <sys/syscall.h>

#include "plugins/heap/preload/thread.h"

static uintptr_t take_hex(const char **text)
{
    uintptr_t value = 0;
    for (char digit; (digit = *(*text)++) >= '0';)
        value = value << 4 | ((digit <= '9' ? digit - '0' : digit - 'a' + 10) & 15);
    return value;
}

// Gives the length of the line of /proc/self/maps around `address`, or 0.
static size_t find_line(long fd, uintptr_t address, char *line, struct code_range *range)
{
    char text[1024];
    size_t length = 0;
    for (long size; (size = syscall(SYS_read, fd, text, sizeof text)) > 0;) {
        for (long i = 0; i < size; i++) {
            if (text[i] != '\n') {
                line[length] = text[i];
                length += length < HEAP_MAX_MAPS_LINE - 2;
                continue;
            }
            line[length] = line[length + 1] = '\0';
            const char *next = line;
            uintptr_t start = take_hex(&next), end = take_hex(&next);
            if (address < start)
                return 0;
            if (address < end) {
                *range = (struct code_range){ start, end };
                return length;
            }
            length = 0;
        }
    }
    return 0;
}

static bool report_line(struct agent_writer *writer, uintptr_t address)
{
    struct heap_record *record = agent_reserve(writer, sizeof *record + HEAP_MAX_MAPS_LINE);
    if (!record)
        return false;
    int saved_errno = errno;
    struct code_range range = { address & ~(uintptr_t)4095, (address | 4095) + 1 };
    long fd = syscall(SYS_openat, AT_FDCWD, "/proc/self/maps", O_RDONLY | O_CLOEXEC);
    size_t length = fd < 0 ? 0 : find_line(fd, address, (char *)(record + 1), &range);
    if (fd >= 0)
        syscall(SYS_close, fd);
    errno = saved_errno;
    if (length) {
        *record = (struct heap_record){ heap_stamp(writer), 0, HEAP_MAPS_LINE, 0, length };
        agent_commit(writer, (uint32_t)(sizeof *record + roundup(length, 8)));
    }
    struct heap_thread *thread = heap_thread_of(writer);
    thread->code_count %= MAX_CODE_RANGES;
    thread->code[thread->code_count++] = range;
    return true;
}

static bool is_known(const struct heap_thread *thread, uintptr_t address)
{
    for (const struct code_range *range = thread->code; range < thread->code + thread->code_count; range++)
        if (address - range->start < range->end - range->start)
            return true;
    return false;
}

bool heap_report_code(struct agent_writer *writer, const uint64_t *addresses, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (!is_known(heap_thread_of(writer), (uintptr_t)addresses[i]) && !report_line(writer, (uintptr_t)addresses[i]))
            return false;
    return true;
}
