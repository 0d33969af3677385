/* What a row stands for, and how much it holds. */
#pragma once

#include "report/analysis/view.h"

struct amount {
    uint64_t weights[SIDES];
    uint64_t count;
    double added_variance; /* the sum of sample_added_variance() */
};

/* What the key leaves out is NULL or 0. */
struct code {
    const char *function, *module, *file;
    uint32_t line;
    const struct frame_kind *kind; /* NULL for what stands in for a frame */
};

static inline bool code_is_kernel(const struct code *code)
{
    return code->kind && code->kind->is_kernel;
}

/*
 * The most that windows or thinning add to the sum of the squared weights of independent draws. It
 * is linear in weight and count, so it does not matter how finely a source has summed its samples.
 */
double sample_added_variance(const struct profile *profile, const struct profile_sample *sample);
/* Of a sample that the view shows. */
struct amount amount_of(const struct view *view, const struct profile_sample *sample);
void amount_add(struct amount *sum, struct amount more);
/* What rows are ranked by: used time, never steal time; or else all the sides. */
uint64_t amount_weight(const struct view *view, struct amount amount);
/* From 0 to 1, of those weights. */
double amount_share(const struct view *view, struct amount part, struct amount whole);
/* Waits and exits are timed, and unsampled time is counted, so none has one. */
static inline bool amount_has_margin(const struct view *view, struct amount part)
{
    return view->time == VIEW_ON_CPU && !view_is_of_exits(view) && part.count;
}

/* How many independent samples give shares as exact as `count` do, given the added variance. */
uint64_t amount_share_samples(const struct view *view, struct amount whole, uint64_t count);
/* Half the width of the 95% confidence interval of a share. */
double amount_margin(const struct view *view, struct amount part, struct amount whole);
/* For sorting, the largest first. */
int amount_order(const struct view *view, struct amount one, struct amount other);

/* Of a sample's stack and its callers, the one whose innermost frame gets the sample as self time.
 */
uint32_t owning_stack(const struct profile *profile, enum sample_kind kind, uint32_t stack);
/* The innermost frame of a stack from STACK_FIRST on: its module, and those of CODE_FIELDS. */
struct code code_of(struct profile *profile, uint32_t stack, unsigned fields);
/* Ties go by these, so that the order does not depend on how the profile was loaded. */
int code_order(const struct code *one, const struct code *other);
int name_order(const char *one, const char *other);
