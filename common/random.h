/* Random numbers for sampling. They are no secret, and need no system call. */
#pragma once

#include "common/clock.h"
#include "common/hash.h"

/* From 0 up to 1. `state` starts as 0. */
static inline double random_fraction(uint64_t *state)
{
    *state = (*state ?: (uint64_t)clock_wall()) + 1;
    return (double)(hash_bytes(state, sizeof(*state)) >> 11) / (double)(UINT64_C(1) << 53);
}
