#include "common/procfs.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>

#include "common/clock.h"
#include "common/text.h"

#define FILE_LIMIT (64 * MIB)

// Columns of `stat`, numbered as in proc(5).
enum {
    STAT_PPID = 4,
    STAT_FLAGS = 9,
    STAT_MINOR_FAULTS = 10,
    STAT_MAJOR_FAULTS = 12,
    STAT_UTIME = 14,
    STAT_STIME = 15,
    STAT_CUTIME = 16,
    STAT_CSTIME = 17,
    STAT_THREADS = 20,
    STAT_START = 22,
    STAT_VIRTUAL = 23,
    STAT_RESIDENT = 24,
};

static bool fail_with(int errno_value)
{
    errno = errno_value;
    return false;
}

static void skip(struct bytes *text, size_t count)
{
    if (count)
        *text = (struct bytes){ text->data + count, text->size - count };
}

static bool is_space(uint8_t byte)
{
    return byte == ' ' || byte == '\t' || byte == '\n';
}

static void skip_space(struct bytes *text)
{
    size_t count = 0;
    while (count < text->size && is_space(text->data[count]))
        count++;
    skip(text, count);
}

bool proc_next_line(struct bytes *text, struct bytes *line)
{
    if (!text->size)
        return false;
    const uint8_t *end = memchr(text->data, '\n', text->size);
    *line = (struct bytes){ text->data, end ? (size_t)(end - text->data) : text->size };
    skip(text, line->size + (end != NULL));
    return true;
}

bool proc_next_word(struct bytes *text, struct bytes *word)
{
    skip_space(text);
    *word = (struct bytes){ text->data, 0 };
    while (word->size < text->size && !is_space(text->data[word->size]))
        word->size++;
    skip(text, word->size);
    return word->size > 0;
}

bool proc_next_number(struct bytes *text, uint64_t *value)
{
    skip_space(text);
    uint64_t number = 0;
    size_t digits = 0;
    for (; digits < text->size && text->data[digits] >= '0' && text->data[digits] <= '9'; digits++)
        number = number * 10 + (uint64_t)(text->data[digits] - '0');
    if (!digits)
        return false;
    skip(text, digits);
    *value = number;
    return true;
}

bool proc_next_hex(struct bytes *text, uint64_t *value)
{
    skip_space(text);
    if (text->size > 2 && text->data[0] == '0' && text->data[1] == 'x')
        skip(text, 2);
    uint64_t number = 0;
    size_t digits = 0;
    for (; digits < text->size && isxdigit(text->data[digits]); digits++) {
        unsigned digit = text->data[digits];
        number = number << 4 | (digit <= '9' ? digit - '0' : (digit | 0x20) - 'a' + 10);
    }
    if (!digits)
        return false;
    skip(text, digits);
    *value = number;
    return true;
}

// A negative number comes out in two's complement.
static bool next_signed(struct bytes *text, uint64_t *value)
{
    skip_space(text);
    bool negative = text->size && text->data[0] == '-';
    skip(text, negative);
    if (!proc_next_number(text, value))
        return false;
    *value = negative ? -*value : *value;
    return true;
}

size_t proc_next_numbers(struct bytes *text, uint64_t *values, size_t count)
{
    memset(values, 0, count * sizeof *values);
    size_t found = 0;
    while (found < count && proc_next_number(text, &values[found]))
        found++;
    return found;
}

void proc_copy_text(char *to, size_t size, struct bytes text)
{
    size_t kept = MIN(text.size, size - 1);
    if (kept)
        memcpy(to, text.data, kept);
    to[kept] = '\0';
    text_repair_utf8(to, kept);
}

bool proc_next_pair(struct bytes *text, struct bytes *key, struct bytes *value)
{
    if (!proc_next_line(text, value))
        return false;
    skip_space(value);
    *key = (struct bytes){ value->data, 0 };
    while (key->size < value->size && value->data[key->size] != ':' && !is_space(value->data[key->size]))
        key->size++;
    skip(value, MIN(key->size + 1, value->size));
    skip_space(value);
    return true;
}

bool proc_value(struct bytes text, const char *key, struct bytes *value)
{
    for (struct bytes found; proc_next_pair(&text, &found, value);) {
        if (bytes_equal_string(found, key))
            return true;
    }
    return false;
}

bool proc_number(struct bytes text, const char *key, uint64_t *value)
{
    struct bytes rest;
    return proc_value(text, key, &rest) && proc_next_number(&rest, value);
}

void proc_fill(struct bytes text, const struct proc_field *fields, void *out)
{
    for (struct bytes key, value; proc_next_pair(&text, &key, &value);) {
        for (const struct proc_field *field = fields; field->key && key.size; field++) {
            if ((char)key.data[0] == field->key[0] && bytes_equal_string(key, field->key))
                proc_next_number(&value, (uint64_t *)((char *)out + field->offset));
        }
    }
}

bool proc_stat_parse(struct bytes text, struct proc_stat *stat)
{
    // The name may hold anything, parentheses too, but no later column does.
    uint64_t pid;
    if (!proc_next_number(&text, &pid) || text.size < 2 || memcmp(text.data, " (", 2) != 0)
        return fail_with(EINVAL);
    skip(&text, 2);
    const uint8_t *comm = text.data, *comm_end = memrchr(text.data, ')', text.size);
    if (!comm_end)
        return fail_with(EINVAL);
    size_t comm_size = (size_t)(comm_end - comm);
    skip(&text, comm_size + 1);

    struct bytes state;
    if (!proc_next_word(&text, &state))
        return fail_with(EINVAL);
    uint64_t column[STAT_RESIDENT + 1];
    for (size_t i = STAT_PPID; i < COUNT_OF(column); i++) {
        if (!next_signed(&text, &column[i]))
            return fail_with(EINVAL);
    }
    *stat = (struct proc_stat){
        .pid = (int32_t)pid,
        .ppid = (int32_t)column[STAT_PPID],
        .state = (char)state.data[0],
        .flags = (uint32_t)column[STAT_FLAGS],
        .utime = column[STAT_UTIME],
        .stime = column[STAT_STIME],
        .cutime = column[STAT_CUTIME],
        .cstime = column[STAT_CSTIME],
        .threads = (uint32_t)column[STAT_THREADS],
        .start_ticks = column[STAT_START],
        .minor_faults = column[STAT_MINOR_FAULTS],
        .major_faults = column[STAT_MAJOR_FAULTS],
        .virtual_bytes = column[STAT_VIRTUAL],
        .resident_pages = column[STAT_RESIDENT],
    };
    memcpy(stat->comm, comm, MIN(comm_size, sizeof stat->comm - 1));
    return true;
}

static ssize_t read_at(int fd, void *data, size_t size, size_t offset)
{
    return TEMP_FAILURE_RETRY(pread(fd, data, size, (off_t)offset));
}

static void close_keeping_errno(int fd)
{
    int saved = errno;
    close(fd);
    errno = saved;
}

// The start of a file, which the kernel hands over in one piece. Negative on failure.
static ssize_t read_start(int dir_fd, const char *path, void *data, size_t size)
{
    int fd = openat(dir_fd, path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    if (fd < 0)
        return -1;
    ssize_t got = read_at(fd, data, size, 0);
    close_keeping_errno(fd);
    return got;
}

bool proc_stat_read(int dir_fd, const char *path, struct proc_stat *stat)
{
    uint8_t text[2 * KIB];
    ssize_t size = read_start(dir_fd, path, text, sizeof text);
    return size >= 0 && proc_stat_parse((struct bytes){ text, (size_t)size }, stat);
}

bool proc_stat_read_fd(int fd, struct proc_stat *stat)
{
    uint8_t text[2 * KIB];
    ssize_t size = read_at(fd, text, sizeof text, 0);
    return size >= 0 && proc_stat_parse((struct bytes){ text, (size_t)size }, stat);
}

uint64_t proc_ticks_to_ns(uint64_t ticks)
{
    uint64_t per_second = (uint64_t)sysconf(_SC_CLK_TCK);
    return ticks / per_second * NS_PER_S + ticks % per_second * NS_PER_S / per_second;
}

bool proc_name_read(int process_fd, char *name, size_t size)
{
    ssize_t got = read_start(process_fd, "cmdline", name, size - 1);
    name[MAX(got, 0)] = '\0';
    text_repair_utf8(name, strlen(name));
    if (name[0])
        return true;
    struct proc_stat stat;
    if (!proc_stat_read(process_fd, "stat", &stat))
        return false;
    proc_copy_text(name, size, bytes_of_string(stat.comm));
    return true;
}

static int compare_ids(const void *left, const void *right)
{
    int32_t a = *(const int32_t *)left, b = *(const int32_t *)right;
    return (a > b) - (a < b);
}

static bool collect_ids(DIR *dir, struct pid_vec *ids)
{
    bool sorted = true;
    errno = 0;
    for (struct dirent *entry; (entry = readdir(dir)); errno = 0) {
        struct bytes name = bytes_of_string(entry->d_name);
        uint64_t id;
        if (!proc_next_number(&name, &id) || name.size || id > INT32_MAX)
            continue;
        sorted &= !ids->count || ids->items[ids->count - 1] < (int32_t)id;
        if (!vec_push(ids, (int32_t)id))
            return fail_with(ENOMEM);
    }
    if (errno)
        return false;
    if (!sorted)
        vec_sort(ids, compare_ids);
    return true;
}

bool proc_list_ids(int dir_fd, const char *path, struct pid_vec *ids)
{
    ids->count = 0;
    int fd = openat(dir_fd, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return false;
    DIR *dir = fdopendir(fd);
    if (!dir) {
        close_keeping_errno(fd);
        return false;
    }
    int failure = collect_ids(dir, ids) ? 0 : errno;
    closedir(dir);
    return !failure || fail_with(failure);
}

bool proc_read_fd(int fd, struct buf *out)
{
    buf_clear(out);
    while (out->size <= FILE_LIMIT) {
        uint8_t *end = buf_reserve(out, 4 * KIB);
        if (!end)
            return fail_with(ENOMEM);
        ssize_t got = read_at(fd, end, out->capacity - out->size - 1, out->size);
        if (got <= 0)
            return got == 0;
        out->size += (size_t)got;
    }
    return fail_with(EFBIG);
}

bool proc_read(int dir_fd, const char *path, struct buf *out)
{
    buf_clear(out);
    int fd = openat(dir_fd, path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    if (fd < 0)
        return false;
    bool complete = proc_read_fd(fd, out);
    close_keeping_errno(fd);
    return complete;
}

bool proc_read_number(int dir_fd, const char *path, int64_t *value)
{
    uint8_t data[32];
    ssize_t size = read_start(dir_fd, path, data, sizeof data);
    if (size < 0)
        return false;
    uint64_t number;
    if (!next_signed(&(struct bytes){ data, (size_t)size }, &number))
        return fail_with(EINVAL);
    *value = (int64_t)number;
    return true;
}

uint64_t proc_physical_memory(void)
{
    return (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
}
