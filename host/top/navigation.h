/* Where the user is in `top`, and what each move does. It knows nothing of terminals. */
#pragma once

#include "host/top/model.h"

/* A chosen row, and the first that is on the screen. */
struct scroll {
    size_t chosen, first;
};

struct navigation {
    struct top_position place;
    enum top_level outermost;
    struct top_model model;

    struct scroll entries, details;
    bool is_in_details; /* the chosen entry's functions fill the screen */

    /* Once the user has chosen an entry, the choice follows it up and down the ranking. */
    char *followed_name;
    uint32_t followed_id;
    char *process_name; /* at LEVEL_THREADS */
};

void navigation_release(struct navigation *navigation);

/* The model borrows from the profile until the next call. */
void navigation_show(struct navigation *navigation, struct profile *profile);
/* NULL if the list is empty. */
const struct top_entry *navigation_chosen(const struct navigation *navigation);
/* "guests > web-1 > postgres > functions". The caller owns it, and must escape it. */
char *navigation_path(const struct navigation *navigation);

void navigation_move(struct navigation *navigation, int rows);
void navigation_sort(struct navigation *navigation, enum top_order order);
void navigation_enter(struct navigation *navigation);
void navigation_leave(struct navigation *navigation);
void navigation_toggle_details(struct navigation *navigation);

/* Keeps the choice among `count` rows, and within the `height` that is shown of them. */
void scroll_fit(struct scroll *scroll, size_t count, size_t height);
