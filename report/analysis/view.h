/* What to show of a finished profile. */
#pragma once

#include "report/profile/profile.h"

/* What tells rows apart. CODE_FIELDS come from a sample's frames, the rest from its thread. */
enum field {
    FIELD_LABEL = 1 << 0, /* a guest's label, or else a sample's attribute */
    FIELD_GUEST = 1 << 1,
    FIELD_PROCESS = 1 << 2,
    FIELD_THREAD = 1 << 3,
    FIELD_FUNCTION = 1 << 4,
    FIELD_MODULE = 1 << 5,
    FIELD_HOST = 1 << 6,
    FIELD_LINE = 1 << 7,
    FIELD_PROCESS_LABEL = 1 << 8,
    LABEL_FIELDS = FIELD_LABEL | FIELD_HOST | FIELD_PROCESS_LABEL, /* a key has one at most */
    CODE_FIELDS = FIELD_FUNCTION | FIELD_MODULE | FIELD_LINE,
};

struct key {
    unsigned fields;
    const char *label, *title; /* with LABEL_FIELDS: its key, and the heading of its column */
};

#define ALL_ROWS UINT64_MAX

#define UNKNOWN_FRAME "[unknown]"     /* owns a sample that has no frames */
#define TRUNCATED_FRAME "[truncated]" /* the root of truncated stacks */

enum shape {
    SHAPE_TABLE,
    SHAPE_TREE,
    SHAPE_CALLERS,
    SHAPE_CALLEES,
};

struct view {
    struct profile *profile;
    struct profile *base; /* what to compare it with, or NULL */
    struct key key;
    enum shape shape;
    const char *focus; /* a pattern for the function whose callers or callees are shown */
    bool off_cpu;
    uint64_t row_limit; /* in each table; 0 leaves it to the format */

    /* For text. */
    size_t width; /* SIZE_MAX if nothing should be cut to fit */
    bool has_color, has_unicode;
    bool is_brief;
};

/* A view shows two kinds of sample: used and stolen, or blocked and runnable. */
enum side {
    SIDE_MAIN,
    SIDE_OTHER,
    SIDES
};

static inline enum sample_kind view_kind(const struct view *view, enum side side)
{
    return (view->off_cpu ? SAMPLE_BLOCKED : SAMPLE_USED) + side;
}

/* SIDES or more for a sample that the view does not show. */
static inline unsigned view_side(const struct view *view, const struct profile_sample *sample)
{
    return (unsigned)sample->kind - view_kind(view, SIDE_MAIN);
}

/* The frame that ends a stack on SIDE_OTHER. */
static inline const char *view_other_frame(const struct view *view)
{
    return view->off_cpu ? "[runnable]" : "[stolen]";
}

/* Whether its rows allow a store to sum each stack over all threads. */
static inline bool key_allows_pooling(const struct key *key)
{
    return !(key->fields & CODE_FIELDS) || !(key->fields & ~CODE_FIELDS);
}

/* The same view, of the base alone. */
struct view view_of_base(const struct view *view);
/* The weight that counts as 1. With several periods it is the shortest, so no sample is less. */
uint64_t view_unit(const struct view *view);
bool view_has_several_guests(const struct view *view);
/* For each stack, whether it is on the path of a sample that is shown. The caller frees it. */
bool *view_reached_stacks(const struct view *view);

/* NULL is the default: each process's functions. The key borrows from `text`. */
bool key_parse(const char *text, struct key *key, struct error *error);
