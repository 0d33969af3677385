/* A view's stacks and measures in a flat profile. Each format adds the samples, with its labels. */
#pragma once

#include "report/analysis/view.h"
#include "report/export/flat_profile.h"

/* A local one can be declared AUTO(flat_view). */
struct flat_view {
    struct flat_profile *flat;
    uint32_t *stacks; /* by the profile's numbers, for those that the view's samples have */
    struct flat_type types[SIDES]; /* without labels */
};

struct flat_view flat_view_of(const struct view *view);
void flat_view_auto(struct flat_view *flat_view);

/* "cpu", "stolen", "blocked" or "runnable". */
const char *sample_kind_type(enum sample_kind kind);
