// The series of one process, or of the displays: their names, their frames' numbers, and their rate.
#pragma once

#include "plugins/frames/message.h"

enum {
    MAX_SERIES = 32, // A further one replaces the one that has been idle longest.
};

struct series {
    enum frame_origin origin;
    uint64_t key;
    unsigned ordinal; // Among those of its origin, from 1.
    uint64_t number;  // Of its latest frame.
    uint64_t last_time;
    uint64_t began;                  // The frame that has ended then, or 0 if that is not known.
    uint64_t counted, counted_since; // Frames that have ended since the last rate, and when the first of them began.
};

// Zero is an empty set.
struct series_set {
    struct series all[MAX_SERIES];
    size_t count;
    unsigned ordinals[FRAME_DISPLAY + 1];
    uint64_t next_rate; // When one is due. 0 before the first frame.
};

// Counts a frame boundary, and gives its series.
const struct series *series_add(struct series_set *set, enum frame_origin origin, uint64_t key, uint64_t time);

// Some frames were lost: whichever is open in each series has no known end.
void series_break(struct series_set *set);

// Frames a second of the fastest series since the last call, from the length of the frames that ended meanwhile.
double series_take_rate(struct series_set *set);
