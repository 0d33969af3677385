#include "agent/batch/design_effect.h"

#include <math.h>

#define HEADROOM 1.125
#define MOST_OVERSTATED 4

void design_effect_add_window(struct design_effect *effect, double samples)
{
    effect->window_samples += samples;
    effect->window_squares += samples * samples;
}

void design_effect_add_block(struct design_effect *effect, uint32_t type, uint64_t size)
{
    if (type < LENGTH(effect->largest_blocks))
        effect->largest_blocks[type] = MAX(effect->largest_blocks[type], size);
}

/* Stores merge only batches whose Sampling is the same, so a bound stays while it will do. */
static bool will_do(uint64_t bound, double needed)
{
    return (double)bound >= needed && (double)bound <= MOST_OVERSTATED * needed;
}

/* A bound says nothing of a batch that was not thinned. */
static void describe_blocks(uint64_t *bound, uint64_t largest)
{
    if (largest && !will_do(*bound, (double)largest))
        *bound = largest;
}

void design_effect_describe(struct design_effect *effect, Virtprof__Sampling *sampling)
{
    double in_a_window = effect->window_squares / MAX(effect->window_samples, 1);

    if (!will_do(sampling->window_samples, in_a_window))
        sampling->window_samples = (uint32_t)MIN(ceil(in_a_window * HEADROOM), UINT32_MAX);
    describe_blocks(&sampling->largest_block, effect->largest_blocks[0]);
    for (size_t i = 0; i < MIN(sampling->n_other_types, SAMPLE_TYPE_LIMIT); i++)
        describe_blocks(&sampling->other_types[i]->largest_block, effect->largest_blocks[i + 1]);
    *effect = (struct design_effect){0};
}
