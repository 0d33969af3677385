/* What to show of a finished profile. */
#pragma once

#include "report/analysis/key.h"
#include "report/profile/profile.h"

#define ALL_ROWS UINT64_MAX
#define FEW_PROCESSES 3 /* more than these are grouped, unless a key is given */

#define UNKNOWN_FRAME "[unknown]"     /* owns a sample that has no frames */
#define TRUNCATED_FRAME "[truncated]" /* the root of truncated stacks */

enum shape {
    SHAPE_TABLE,
    SHAPE_TREE,
    SHAPE_CALLERS,
    SHAPE_CALLEES,
};

/* Which kinds of sample a view shows. */
enum view_time {
    VIEW_ON_CPU,  /* used and stolen */
    VIEW_OFF_CPU, /* blocked and runnable */
    VIEW_BLOCKED,
    VIEW_WALL, /* all four */
};

/* What a comparison is of. */
enum basis_kind {
    BASIS_AUTO,
    BASIS_TIME,  /* for each run */
    BASIS_CORES, /* time for each second that a guest was sampled */
    BASIS_SHARES,
};

struct view {
    struct profile *profile;
    struct key key;
    enum shape shape;
    const char *focus; /* a pattern for the function whose callers or callees are shown */
    enum view_time time;
    uint64_t row_limit; /* in each table; 0 leaves it to the format */

    struct profile *base; /* what to compare it with, or NULL */
    enum basis_kind basis;
    bool has_limit;
    double limit; /* of growth, where 0.1 is a tenth */

    struct annotation *annotation; /* shown in place of the rows, or NULL */

    /* For text. */
    size_t width; /* SIZE_MAX if nothing should be cut to fit */
    bool has_color, has_unicode;
    bool is_brief;
};

/* A view's kinds of sample are its sides, in the order of enum sample_kind. */
enum side {
    SIDE_MAIN,
    SIDE_OTHER,
    SIDES = SAMPLE_KINDS /* at most */
};

static inline bool view_is_off_cpu(const struct view *view)
{
    return view->time == VIEW_OFF_CPU || view->time == VIEW_BLOCKED;
}

static inline bool view_is_of_exits(const struct view *view)
{
    return view->profile->filter->wants_exits;
}

static inline unsigned view_side_count(const struct view *view)
{
    return view->time == VIEW_WALL                                ? SIDES
           : view->time == VIEW_BLOCKED || view_is_of_exits(view) ? 1
                                                                  : 2;
}

static inline enum sample_kind view_kind(const struct view *view, unsigned side)
{
    return (view_is_off_cpu(view) ? SAMPLE_BLOCKED : SAMPLE_USED) + side;
}

/* SIDES for a sample that the view does not show. */
static inline unsigned view_side(const struct view *view, const struct profile_sample *sample)
{
    unsigned side = (unsigned)sample->kind - view_kind(view, SIDE_MAIN);

    return side < view_side_count(view) ? side : SIDES;
}

/* The frame that ends a stack on that side; NULL for SIDE_MAIN. */
const char *view_side_frame(const struct view *view, unsigned side);
/* The same view, of the base alone. */
struct view view_of_base(const struct view *view);
/* The weight that counts as 1. With several periods it is the shortest, so no sample is less. */
uint64_t view_unit(const struct view *view);
bool view_has_several_guests(const struct view *view);
bool view_has_many_processes(const struct view *view);
/* For each stack, whether it is on the path of a sample that is shown. The caller frees it. */
bool *view_reached_stacks(const struct view *view);
