/* How a guest's CPUs fared over a stretch of time, by each clock that can tell. */
#pragma once

#include "common/base.h"

#define SHARE_UNKNOWN (-1.0)

/* Those that can tell of stolen time, the most direct first. */
enum witness {
    WITNESS_TICKS,       /* used and stolen samples, of the targets alone */
    WITNESS_STEAL_CLOCK, /* the guest kernel's, for all that ran in the guest */
    WITNESS_HOST,        /* the host's scheduler, for the domain's vCPUs */
    WITNESSES
};

/* Nanoseconds of CPU time that the guest wanted. Both are 0 if the witness has nothing to say. */
struct testimony {
    uint64_t ran, lost;
};

/* Starts as all zeros. Times are nanoseconds. */
struct clocks {
    struct testimony by[WITNESSES];
    uint64_t stolen_samples; /* behind WITNESS_TICKS */
    uint64_t over_quota;     /* the part of the host's `lost` that the domain's own quota took */

    /* The targets, inside the guest. */
    uint64_t waiting, throttled;
    bool knows_waiting;
};

/* Another domain, or a process of the host, that ran on the CPUs that a guest was waiting for. */
struct rival {
    const char *name;
    bool is_domain;
    uint64_t ran;
    const uint32_t *cpus;
    size_t cpu_count;
};

/* One batch's clocks. */
struct reading {
    const char *guest_name;
    int64_t start, end;
    struct clocks clocks;
    const struct rival *rivals;
    size_t rival_count;
};

/* Adds `part`, from 0 to 1, of `more`. */
void clocks_add(struct clocks *sum, const struct clocks *more, double part);
/* The guest's own best witness, or WITNESSES if it has none. */
enum witness clocks_inside_witness(const struct clocks *clocks);

/* lost / (ran + lost), or SHARE_UNKNOWN. */
double testimony_share(struct testimony testimony);

/* How much of a reading lies between two times, from 0 to 1. */
double reading_overlap(const struct reading *reading, int64_t start, int64_t end);
/* The sum of the readings' parts between two times. */
struct clocks readings_sum(const struct reading *readings, size_t count, int64_t start,
                           int64_t end);
