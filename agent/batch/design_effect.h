/* What makes a batch's samples less exact than as many independent ones of equal weight. */
#pragma once

#include "proto/segment.h"

/* Of the open batch. All zeros is an empty one. */
struct design_effect {
    double window_samples, window_squares;
    uint64_t largest_blocks[1 + SAMPLE_TYPE_LIMIT]; /* by sample type; 0 is the main event */
};

/* A window of the duty cycle, whose samples stand for so many of the usual period. */
void design_effect_add_window(struct design_effect *effect, double samples);
/* A sample of a thinned event, which stands for a block of so many occurrences. */
void design_effect_add_block(struct design_effect *effect, uint32_t type, uint64_t size);
/* Brings up to date the `sampling` that the batch before had, and empties `effect`. */
void design_effect_describe(struct design_effect *effect, Virtprof__Sampling *sampling);
