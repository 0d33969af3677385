/* How a guest's CPUs fared over a stretch of time, by each clock that can tell. */
#pragma once

#include "common/base.h"

#define SHARE_UNKNOWN (-1.0)
/*
 * Late interrupts and the host's own work take a percent or two of any guest. One that loses no
 * more than this share of any reading's time has no finding.
 */
#define STEAL_NOISE_SHARE 0.05

/* Those that can tell of steal time, the most direct first. */
enum steal_source {
    STEAL_SOURCE_TICKS,       /* used and stolen samples, of the targets alone */
    STEAL_SOURCE_GUEST_CLOCK, /* the guest kernel's, for all that ran in the guest */
    STEAL_SOURCE_HOST,        /* the host's scheduler, for the domain's vCPUs */
    STEAL_SOURCES
};

/* Nanoseconds of CPU time that the guest wanted. Both are 0 if the source has nothing to say. */
struct steal_time {
    uint64_t ran, lost;
};

/* Starts as all zeros. Times are nanoseconds. */
struct clocks {
    struct steal_time by[STEAL_SOURCES];
    uint64_t stolen_samples; /* behind STEAL_SOURCE_TICKS */
    uint64_t over_quota;     /* the part of the host's `lost` that the domain's own quota took */

    /* The targets, inside the guest. */
    uint64_t waiting, throttled;
    bool knows_waiting;
};

/* Another domain, or a process of the host, that ran on the CPUs that a guest was waiting for. */
struct neighbour {
    const char *name;
    bool is_domain;
    uint64_t ran;
    const uint32_t *cpus;
    size_t cpu_count;
};

/* One batch's clocks. */
struct clock_reading {
    const char *guest_name;
    int64_t start, end;
    struct clocks clocks;
    const struct neighbour *neighbours;
    size_t neighbour_count;
};

/* Adds `part`, from 0 to 1, of `more`. */
void clocks_add(struct clocks *sum, const struct clocks *more, double part);
/* The guest's own best source, or STEAL_SOURCES if it has none. */
enum steal_source clocks_inside_steal_source(const struct clocks *clocks);

/* lost / (ran + lost), or SHARE_UNKNOWN. */
double steal_time_share(struct steal_time steal_time);

/* How much of a reading lies between two times, from 0 to 1. */
double reading_overlap(const struct clock_reading *reading, int64_t start, int64_t end);
/* The sum of the readings' parts between two times. */
struct clocks readings_sum(const struct clock_reading *readings, size_t count, int64_t start,
                           int64_t end);
