/* A view's rows beside those of its base, ranked by how far their shares moved. */
#pragma once

#include "report/tally.h"

enum era {
    ERA_BEFORE, /* the base */
    ERA_AFTER,
    ERAS
};

/* Rows meet by their names: a process that was started again is the same process. */
struct change {
    struct owner owner; /* without PID or TID */
    struct code code;
    struct amount self[ERAS], total[ERAS];
    double shift, total_shift; /* the share after, less the share before */
    bool is_noise;             /* of `shift` */
};

/* A local one can be declared AUTO(comparison). */
struct comparison {
    struct amount whole[ERAS];
    ARRAY(struct change) changes; /* those beyond noise first */
};

struct comparison comparison_of(const struct view *view);
void comparison_release(struct comparison *comparison);
#define comparison_auto comparison_release
