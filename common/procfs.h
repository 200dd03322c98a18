// Reading and parsing the text files of /proc and /sys. `dir_fd` is as for openat().
//
// A process may exit between any two reads, so failure is routine here: it is `false` with errno, not an error value.
// Malformed text gives EINVAL.
#pragma once

#include <fcntl.h>

#include "common/buf.h"
#include "common/vec.h"

VEC_TYPE(pid_vec, int32_t)

// Bits of proc_stat.flags.
enum {
    PROC_FLAG_EXITING = 0x4,
    PROC_FLAG_FORKED_NO_EXEC = 0x40,
    PROC_FLAG_KERNEL_THREAD = 0x200000,
};

// The `stat` file of a process or a thread.
struct proc_stat {
    int32_t pid, ppid;
    char comm[64]; // Any bytes but NUL.
    char state;
    uint32_t flags;
    uint64_t utime, stime;   // Ticks.
    uint64_t cutime, cstime; // Ticks of the children that it has waited for.
    uint32_t threads;
    uint64_t start_ticks; // On BOOTTIME.
    uint64_t minor_faults, major_faults;
    uint64_t virtual_bytes, resident_pages;
};

bool proc_stat_parse(struct bytes text, struct proc_stat *stat);
bool proc_stat_read(int dir_fd, const char *path, struct proc_stat *stat);
bool proc_stat_read_fd(int fd, struct proc_stat *stat);

uint64_t proc_ticks_to_ns(uint64_t ticks);

// argv[0], or the comm if there is none, as in a kernel thread or a zombie. Cut to fit, and valid UTF-8.
bool proc_name_read(int process_fd, char *name, size_t size);

// Replaces `ids` with the numeric entries of a folder such as /proc, PID/task or PID/fd, in rising order.
bool proc_list_ids(int dir_fd, const char *path, struct pid_vec *ids);

// Replaces the contents of `out` with a whole file. More than 64 MiB gives EFBIG.
bool proc_read(int dir_fd, const char *path, struct buf *out);

// The same for an open file, from its start: the kernel writes the text anew each time.
bool proc_read_fd(int fd, struct buf *out);

// A file that starts with one decimal number, as most of /sys does.
bool proc_read_number(int dir_fd, const char *path, int64_t *value);

// These take a piece off the front of `text`, and give false if there is none. Words are separated by white space.
bool proc_next_line(struct bytes *text, struct bytes *line);
bool proc_next_word(struct bytes *text, struct bytes *word);
bool proc_next_number(struct bytes *text, uint64_t *value);
bool proc_next_hex(struct bytes *text, uint64_t *value); // With or without "0x".

// Takes up to `count` numbers and says how many there were. The rest of `values` becomes 0.
size_t proc_next_numbers(struct bytes *text, uint64_t *values, size_t count);

// Copies as much as fits into a C string, and makes it valid UTF-8.
void proc_copy_text(char *to, size_t size, struct bytes text);

// Takes the next "Key: value" or "key value" line. The value has no leading white space.
bool proc_next_pair(struct bytes *text, struct bytes *key, struct bytes *value);

// The value on the first such line with this key, and the number that it starts with.
bool proc_value(struct bytes text, const char *key, struct bytes *value);
bool proc_number(struct bytes text, const char *key, uint64_t *value);

// Stores the number of each key in the uint64_t at its offset in `out`, and leaves the others alone.
struct proc_field {
    const char *key; // NULL ends a table.
    size_t offset;
};

void proc_fill(struct bytes text, const struct proc_field *fields, void *out);

// In bytes.
uint64_t proc_physical_memory(void);
