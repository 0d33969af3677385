/* What `top` shows of one profile: a ranked list at one level, and each entry's hottest code. */
#pragma once

#include "host/top/position.h"
#include "report/analysis/aggregate.h"
#include "report/analysis/overview.h"

/* Each is in CPUs, or RATE_UNKNOWN. Where events are sampled, RATE_USED is events a second. */
enum rate {
    RATE_USED,
    RATE_STOLEN,
    RATE_HOST_RUN,
    RATE_HOST_DELAY,
    RATE_HOST_QUOTA,
    RATES
};

#define RATE_UNKNOWN (-1.0)

struct entry {
    const char *guest, *name;
    uint32_t id; /* of the process or thread */
    double rates[RATES];
    double seconds;                /* that its samples span */
    struct tally_group *group;     /* NULL if it has no samples */
    const struct finding *finding; /* a guest's, or NULL */
};

/* It borrows from the profile. A local one can be declared AUTO(board). */
struct board {
    struct view view;
    enum level level;
    struct overview overview;
    struct tally tally;
    ARRAY(struct entry) entries;
};

/* Entries, and the rows of their groups, are in the place's order. */
void board_fill(struct board *board, struct profile *profile, const struct place *place);
void board_release(struct board *board);
#define board_auto board_release

/* Samples' weight on one side, as a rate of that entry's. */
double board_rate(const struct board *board, const struct entry *entry, struct amount amount,
                  enum side side);
/* The row with most used time, or NULL. */
const struct tally_row *entry_hottest(const struct entry *entry);
