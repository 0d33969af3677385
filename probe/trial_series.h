/* The probe's series of trials, and what came of each. */
#pragma once

#include "probe/event/trial.h"
#include "probe/platform/credentials.h"
#include "probe/platform/facts.h"

struct pmu_results {
    char name[32];
    struct trial_count cycles;
    struct trial_samples overflows;

    /* Only in a thorough series. */
    struct trial_count instructions;
    unsigned counters;
    bool precise_events, branch_records;
};

struct trial_series {
    bool were_run; /* not for a capture */
    struct trial_samples timer;
    struct pmu_results pmus[4]; /* one for each kind of core */
    size_t pmu_count;
    int ptrace_code; /* the errno from seizing a child, or 0 */

    /* Only in a thorough series. */
    bool kernel_stacks, kernel_symbolizer, per_cpu_events, bpf;
};

/* A series that is not thorough has just what the choice of sampler needs. */
void trial_series_run(const struct facts *facts, const struct access *access, bool thorough,
                      struct trial_series *trials);

/* 0 unless the count could be that of a real core running trial_loop(). */
uint64_t plausible_cycle_rate(const struct trial_count *cycles);

/* Opens and closes a timer that never runs. Returns the errno, or 0. */
int try_timer_on(pid_t pid, int cpu, bool with_kernel);
