/*
 * Notices that the guest has been paused, restored or migrated. Its own clock mostly stands still
 * with it, but the hardware clock is the host's, and goes on.
 */
#pragma once

#include "common/clock.h"

/* A shorter standstill counts as stolen time. The hardware clock has whole seconds only. */
#define SHORTEST_PAUSE (2 * SECOND)

/* How far each of the other clocks is ahead of the monotonic one. */
struct clock_leads {
    int64_t hardware; /* 0 if there is no such clock */
    int64_t wall;     /* which also counts a suspend */
};

struct clock_leads clock_leads_read(void);
/* By how much the guest's time has jumped between two readings, either way; 0 if it has not. */
int64_t clock_leads_jump(struct clock_leads before, struct clock_leads after);
