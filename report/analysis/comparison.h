/* A view's rows beside those of its base, ranked by what they gained. */
#pragma once

#include "common/cli/number_format.h"
#include "report/analysis/aggregate.h"
#include "report/analysis/basis.h"

/* Rows meet by their names: a process that was started again is the same process. */
struct row_change {
    struct owner owner; /* without PID or TID */
    struct code code;
    struct amount self[COMPARISON_SIDES], total[COMPARISON_SIDES];
    struct run_sums self_sums[COMPARISON_SIDES], total_sums[COMPARISON_SIDES];

    struct gain self_gain, total_gain;
    double shift, total_shift; /* the share after, less the share before */
    bool is_noise;             /* of `shift`, by sampling alone */
};

/* Changes of share are sorted by each of these in turn, the largest first, and then by name. */
struct rank_key {
    const char *name; /* for the page */
    double (*value)(const struct row_change *change);
};

extern const struct rank_key change_ranking[4];

/* A local one can be declared AUTO(comparison). */
struct comparison {
    struct basis basis;
    struct gain whole;
    ARRAY(struct row_change) changes; /* by their self time: gains, losses, and then noise */
};

/* The view whose rows are judged: for a tree, its functions. */
struct view comparison_view(const struct view *view);
struct comparison comparison_of(const struct view *view);
void comparison_release(struct comparison *comparison);
#define comparison_auto comparison_release

/* Whether it grew by more than the view's limit, beyond noise and what steal time explains. */
bool change_exceeds_limit(const struct view *view, const struct comparison *comparison,
                          const struct row_change *change);
/* What grew by more than that, in words; or NULL. The caller frees it. */
char *comparison_verdict(const struct view *view, const struct comparison *comparison);
/* As "+30.2%", or "new". */
struct number_text gain_growth_text(struct gain gain);
