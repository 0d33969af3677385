/* What the two sides of a comparison are measured in, and how far each can be trusted. */
#pragma once

#include "report/analysis/amount.h"
#include "report/analysis/significance.h"

enum comparison_side {
    COMPARISON_BASE,
    COMPARISON_CURRENT,
    COMPARISON_SIDES
};

struct basis_run {
    double extent, weight;
};

struct basis_side {
    struct amount whole;
    double weight;    /* of that */
    double extent;    /* what a weight is divided by: runs, nanoseconds covered, or `weight` */
    uint64_t samples; /* as many independent ones would be as exact */
    uint64_t share_samples; /* the same for its shares: fewer, with windows or thinning */
    size_t run_count;
    double elapsed; /* for each run, or for each guest */

    /* By the profile's numbers. NULL if its samples cannot be told apart by run, or there is one.
     */
    struct basis_run *runs;
    size_t run_slots;

    double stolen_share;        /* or SHARE_UNKNOWN */
    double hidden_stolen_share; /* that may be within its used time */
};

/* A local one can be declared AUTO(basis). */
struct basis {
    enum basis_kind kind; /* never BASIS_AUTO */
    struct basis_side sides[COMPARISON_SIDES];
};

struct basis basis_of(const struct view *view);
void basis_release(struct basis *basis);
#define basis_auto basis_release

enum run_kind {
    RUN_UNTOLD, /* agents of 0.1.0 did not say, so it is whatever the other side's are */
    RUN_COMMAND,
    RUN_SPAN,
};

extern const char *const run_kind_names[];
extern const char *const basis_kind_names[BASIS_SHARES + 1];

enum run_kind run_kind_of(const struct profile *profile, const struct profile_run *run);
/* An imported profile may tell where CPU time went without weighing it. */
bool profile_measures_cpu(const struct profile *profile);

/* Whether none was asked for, and the sides have both whole runs of a command and others. */
bool basis_is_ambiguous(const struct view *view);
/* With either of these, as imported profiles have them, shares are compared by default. */
bool basis_units_differ(const struct view *view);
bool basis_lacks_duration(const struct view *view);
/* Whether the noise includes the spread between runs. */
bool basis_has_spread(const struct basis *basis);
/* What makes a weight of the base comparable with one of the current side. */
double basis_scale(const struct basis *basis);
/* By which steal time alone could multiply a figure. At least 1. */
double basis_steal_factor(const struct basis *basis);

/* A weight on one side, and sums over its runs. The runs must be added in order. */
struct run_sums {
    double weight, squares, by_extent, by_weight;
    double in_last_run;
    uint32_t last_run;
};

void run_sums_add(struct run_sums *sums, const struct basis_side *side, uint32_t run,
                  double weight);

/* A figure on both sides, in the basis's unit. */
struct gain {
    double values[COMPARISON_SIDES];
    bool is_noise;
};

static inline double gain_size(struct gain gain)
{
    return gain.values[COMPARISON_CURRENT] - gain.values[COMPARISON_BASE];
}

/* Of the whole. */
struct gain basis_whole_gain(const struct basis *basis);
/* Of one of `rival_count` rows, of which chance has that many tries to lift one. */
struct gain basis_row_gain(const struct basis *basis, const struct run_sums sums[COMPARISON_SIDES],
                           size_t rival_count);
/* Of a row whose runs were not kept apart. It is taken to vary as the whole does. */
struct gain gain_of_amounts(const struct view *view, const struct basis *basis,
                            struct amount before, struct amount after);
