/* Notices a sampler that has stopped delivering, as a PMU may after a migration. */
#pragma once

#include "agent/sampler/fallback_chain.h"
#include "agent/target/process_table.h"

/* Starts as all zeros. */
struct watchdog {
    uint64_t sample_count;
    bool has_begun;
    int64_t cpu_time; /* the targets', when it began */
};

/*
 * Call it now and then, with the count of the plan's samples so far. True once the targets have
 * run for so long without one that chance cannot be the cause.
 */
bool watchdog_has_expired(struct watchdog *watchdog, const struct sampler_plan *plan,
                          bool is_user_only, const struct process_table *targets,
                          uint64_t sample_count);
