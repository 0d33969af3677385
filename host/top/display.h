/* The two ways to watch a source. */
#pragma once

#include "host/top/source.h"

struct schedule {
    int64_t interval;
    int64_t duration; /* 0: no limit */
    uint64_t count;   /* of refreshes; 0: no limit */
};

/* Keeps to a schedule. Once started, SIGINT, SIGTERM and SIGHUP end the watch, not the program. */
struct pace {
    struct schedule schedule;
    int64_t next, end;
    uint64_t refreshes;
};

struct pace pace_start(const struct schedule *schedule, const struct top_source *source);
bool pace_is_due(const struct pace *pace);
void pace_count_refresh(struct pace *pace);
bool pace_is_over(const struct pace *pace, struct top_source *source);
/* Milliseconds that may pass before either is asked again. */
int pace_timeout(const struct pace *pace);

/* Prints a page at each refresh, with nothing but text. */
bool display_plain(struct top_source *source, const struct schedule *schedule, struct error *error);
/* Takes over the terminal until the user quits. */
bool display_screen(struct top_source *source, const struct schedule *schedule,
                    struct error *error);
