// What a recording shows on stderr while it runs: one line that is redrawn on a terminal, and a line now and then in
// a log.
#pragma once

#include <sonde/recording.h>

// The latest figures that the polled plugins have sent.
struct live_figures {
    bool has_load, has_target_load;
    double load, target_load; // Percent of the machine, and of one core.
    uint64_t target_cpu_ms, target_cpu_time;
    uint64_t memory_total, memory_available, target_resident; // Bytes; 0 is unknown.
    size_t cpu_samples;
};

struct status_line {
    bool enabled;
    bool on_terminal, drawn;
    bool mid_line; // A remote command's output has left the cursor behind some text.
    uint64_t began, next_logged;
    struct live_figures figures;
};

void status_line_begin(struct status_line *line, bool enabled);

void status_line_observe(struct status_line *line, const struct sonde_record *record);

void status_line_show(struct status_line *line, struct sonde_recording *recording, uint64_t file_size);

// Before anything else is written to the terminal.
void status_line_erase(struct status_line *line);
