/* A view's samples, summed by its key and ranked. */
#pragma once

#include "report/analysis/amount.h"
#include "report/analysis/owner.h"

struct aggregate_row {
    struct code code;
    struct amount self;  /* with this code innermost */
    struct amount total; /* with it anywhere on the stack, once however often it recurs */
};

struct aggregate_group {
    struct owner owner;
    struct amount amount;
    struct process_tally processes;
    uint32_t number;                  /* before the sorting */
    ARRAY(struct aggregate_row) rows; /* none, if the key has no CODE_FIELDS */
};

/* Groups and rows are in order, largest first. A local one can be declared AUTO(aggregate). */
struct aggregate {
    struct amount amount;
    ARRAY(struct aggregate_group) groups;
    uint32_t *group_places; /* by thread, for those that have samples in the view */
};

struct aggregate aggregate_of(const struct view *view);
void aggregate_release(struct aggregate *aggregate);
#define aggregate_auto aggregate_release
