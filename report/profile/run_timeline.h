/* Which run each moment belongs to: the first that claimed it. */
#pragma once

#include "common/array.h"

struct run_interval {
    int64_t start, end;
    uint32_t run;
};

/* In order of time, without overlaps. */
typedef ARRAY(struct run_interval) run_timeline;

/* The place of the first interval that ends after `time`. */
size_t run_timeline_find(const run_timeline *line, int64_t time);
/*
 * Gives a run whatever is free of an interval, and returns how much of that other runs have. The
 * run has missed no batch and no sample from `unbroken_since` on.
 */
int64_t run_timeline_claim(run_timeline *line, struct run_interval wanted, int64_t unbroken_since);
