/* A view's stacks as a tree: from each group of processes down, or from one function up or down. */
#pragma once

#include "report/analysis/aggregate.h"

struct branch {
    struct code code;   /* a group has its title for a function, and no module */
    struct amount self; /* none among callers */
    struct amount total;
    struct amount base_self, base_total; /* if the view has a base */
    uint32_t depth;
    /* Of its parent's branches. It is not the only one if any was left out. */
    bool is_only, is_last;
};

/* A local one can be declared AUTO(call_tree). */
struct call_tree {
    struct amount whole;           /* of the view, not only of the tree */
    ARRAY(struct branch) branches; /* each before its own, and the largest first */
    size_t left_out;
};

/*
 * Keeps the `limit` largest branches, less those under `least_share` of the tree. With a base,
 * a branch is as large as on its larger side, once the base's weights are multiplied by
 * `base_scale`.
 */
struct call_tree call_tree_of(const struct view *view, uint64_t limit, double least_share,
                              double base_scale);
void call_tree_release(struct call_tree *tree);
#define call_tree_auto call_tree_release
