/* A tick is also late when interrupts were off. Only the steal clock tells the two apart. */
#pragma once

#include "agent/clocks/cpu_clocks.h"

/* Starts as all zeros. */
struct steal_check {
    cpu_table clocks;
    int64_t read_at;
    ARRAY(int64_t) unclaimed; /* by CPU: steal time that no late tick has stood for */
};

/* Also forgets steal time that is too old for any tick to come. Call it once a second. */
void steal_check_refresh(struct steal_check *check);
/* Takes a reading of the clocks. steal_check_confirms() does so when it needs a newer one. */
void steal_check_advance(struct steal_check *check, const cpu_table *now, int64_t time);
/* Whether the steal clock has advanced enough for a tick that came at `time`, `late`. */
bool steal_check_confirms(struct steal_check *check, uint32_t cpu, int64_t time, int64_t late);
void steal_check_release(struct steal_check *check);
