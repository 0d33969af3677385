/* What `top` shows of one profile: a ranked list at one level, and each entry's hottest code. */
#pragma once

#include "host/top/position.h"
#include "report/analysis/aggregate.h"
#include "report/analysis/overview.h"

/* Each is in CPUs, or RATE_UNKNOWN. Where events are sampled, RATE_USED is events a second. */
enum top_rate {
    RATE_USED,
    RATE_STOLEN,
    RATE_HOST_RUN,
    RATE_HOST_DELAY,
    RATE_HOST_QUOTA,
    RATES
};

#define RATE_UNKNOWN (-1.0)

struct top_entry {
    const char *guest, *name;
    uint32_t id; /* of the process or thread */
    double rates[RATES];
    double seconds;                /* that its samples span */
    struct aggregate_group *group; /* NULL if it has no samples */
    const struct finding *finding; /* a guest's, or NULL */
};

/* It borrows from the profile. A local one can be declared AUTO(model). */
struct top_model {
    struct view view;
    enum top_level level;
    struct overview overview;
    struct aggregate aggregate;
    ARRAY(struct top_entry) entries;
};

/* Entries, and the rows of their groups, are in the position's order. */
void top_model_fill(struct top_model *model, struct profile *profile,
                    const struct top_position *place);
void top_model_release(struct top_model *model);
#define top_model_auto top_model_release

/* If a filter has turned every sample away, which one and what there is; otherwise NULL. */
const char *top_model_why_empty(const struct top_model *model);
/* Samples' weight on one side, as a rate of that entry's. */
double top_model_rate(const struct top_model *model, const struct top_entry *entry,
                      struct amount amount, enum side side);
/* The row with most used time, or NULL. */
const struct aggregate_row *entry_hottest(const struct top_entry *entry);
