/* A view's samples, summed by its key and ranked. */
#pragma once

#include "report/analysis/amount.h"

/* Whose samples a row holds. What the key leaves out is NULL or 0, and so is a missing label. */
struct owner {
    const char *label, *guest, *process, *thread;
    uint64_t process_start;
    uint32_t pid, tid;
};

struct aggregate_row {
    struct code code;
    struct amount self;  /* with this code innermost */
    struct amount total; /* with it anywhere on the stack, once however often it recurs */
};

struct aggregate_group {
    struct owner owner;
    struct amount amount;
    ARRAY(struct aggregate_row) rows; /* none, if the key has no CODE_FIELDS */
};

/* Groups and rows are in order, largest first. A local one can be declared AUTO(aggregate). */
struct aggregate {
    struct amount amount;
    ARRAY(struct aggregate_group) groups;
};

struct aggregate aggregate_of(const struct view *view);
void aggregate_release(struct aggregate *aggregate);
#define aggregate_auto aggregate_release

int owner_order(const struct owner *one, const struct owner *other);
