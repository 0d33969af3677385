/*
 * What a guest's own agent found at its user addresses. The host sees no process, and an address
 * means nothing without one. But a tick that falls due during an exit is taken just after the
 * instruction that caused it, so the agent has samples there for any exit that costs time.
 */
#pragma once

#include "common/intern.h"
#include "common/map.h"
#include "proto/sample_copy.h"

struct guest_site {
    struct frame_description frame;
    const char *process, *service;
};

/* Starts as all zeros. It keeps the last 10 to 20 seconds, since processes come and go. */
struct guest_code {
    struct guest_code_period {
        struct map sites; /* by address */
        int64_t duration;
        size_t size;
    } periods[2];
};

/* Takes a batch that was asked for with_addresses. */
void guest_code_add(struct guest_code *code, const struct segment *segment,
                    const Virtprof__Batch *batch);
/* False if no sample is near, or they disagree. The texts last until the next addition. */
bool guest_code_find(const struct guest_code *code, uint64_t address, struct guest_site *site);
void guest_code_release(struct guest_code *code);
