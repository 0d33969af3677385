/*
 * Notices that the guest has been paused, restored or migrated. Its own clock mostly stands still
 * with it, but the hardware clock is the host's, and goes on.
 */
#pragma once

#include "common/clock.h"

/* A shorter standstill counts as steal time. The hardware clock has whole seconds only. */
#define SHORTEST_PAUSE (2 * SECOND)

/* How far each of the other clocks is ahead of the monotonic one. */
struct clock_offsets {
    int64_t hardware; /* 0 if there is no such clock */
    int64_t wall;     /* which also counts a suspend */
};

struct clock_offsets clock_offsets_read(void);
/* How far the hardware clock has gained on the monotonic one; 0 if either reading lacks it. */
int64_t clock_offsets_pause(struct clock_offsets before, struct clock_offsets now);
/* By how much the guest's time has jumped since `known`, either way; 0 if it has not. */
int64_t clock_offsets_update(struct clock_offsets *known, struct clock_offsets now);
