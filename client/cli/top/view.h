// What the user has chosen to see, and the keys that change it.
#pragma once

#include "client/cli/top/feed.h"
#include "client/cli/top/keys.h"
#include "client/cli/top/listing.h"

struct cursor {
    size_t row, first_row;
    struct task_key task; // Once the user has moved it, it stays with its task. Until then the id is 0.
};

struct view {
    struct feed *feed;
    struct listing *listing;
    struct cursor cursor;
    size_t page; // The rows that the list has on the screen.
    bool is_typing, shows_help, hides_panels, wants_to_quit;

    // Of the process list, while threads are shown.
    struct cursor outer_cursor;
    char outer_filter[LONGEST_FILTER + 1];

    struct buf note; // Takes the place of the key hints for a while.
};

// Brings the listing and the cursor up to date. The other functions rely on it.
struct sonde_error *view_update(struct view *view);

// Scrolls so that the cursor is among `page` rows.
void view_scroll(struct view *view, size_t page);

void view_press(struct view *view, struct key key);
