// Follows a file by its name, as `tail -F` does: through renames, truncation, and times when it is not there.
#pragma once

#include "plugins/log/lines.h"

// A file that has, or had, the name.
struct generation {
    int fd, watch; // -1 without one.
    off_t offset;
    uint8_t recent[64]; // The bytes before `offset`. If they change, the file was truncated and has grown again.
    size_t recent_size;
    struct line_stream stream;
};

struct tail {
    const struct sonde_host *host;
    const char *path;
    int inotify_fd; // The caller's. May be -1.
    // A program writes to the renamed file until it is told to open the new one.
    struct generation present, previous;
    bool noted_refusal;
};

// Gives a plugin status. `path` must outlive `tail`, which needs tail_deinit() even after a failure.
int tail_init(struct tail *tail, struct line_writer *writer, const char *path, int inotify_fd);
void tail_deinit(struct tail *tail);

// Passes over what is there already.
void tail_start(struct tail *tail);

// Looks whether the name has come to mean another file.
void tail_look(struct tail *tail);

// Reads a bounded amount. True if there is more.
bool tail_read(struct tail *tail);

// Ends lines that lack their newline.
void tail_finish(struct tail *tail);
