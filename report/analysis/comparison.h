/* A view's rows beside those of its base, ranked by how far their shares moved. */
#pragma once

#include "report/analysis/aggregate.h"

/* Standard errors. Two would call one row in twenty a change, and a report has hundreds. */
#define SIGNIFICANCE 3

enum comparison_side {
    COMPARISON_BASE,
    COMPARISON_CURRENT,
    COMPARISON_SIDES
};

/* Rows meet by their names: a process that was started again is the same process. */
struct row_change {
    struct owner owner; /* without PID or TID */
    struct code code;
    struct amount self[COMPARISON_SIDES], total[COMPARISON_SIDES];
    double shift, total_shift; /* the share after, less the share before */
    bool is_noise;             /* of `shift` */
};

/* Changes are sorted by each of these in turn, the largest first, and then by name. */
struct rank_key {
    const char *name; /* for the page */
    double (*value)(const struct row_change *change);
};

extern const struct rank_key change_ranking[4];

/* A local one can be declared AUTO(comparison). */
struct comparison {
    struct amount whole[COMPARISON_SIDES];
    ARRAY(struct row_change) changes; /* those beyond noise first */
};

struct comparison comparison_of(const struct view *view);
void comparison_release(struct comparison *comparison);
#define comparison_auto comparison_release
