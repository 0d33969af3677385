/* All that the probe knows about a machine: first what it gathered, then what it made of that. */
#pragma once

#include "probe/assessment.h"
#include "probe/platform/advertised_pmu.h"
#include "probe/trial_series.h"

/* From the best down, so that of several PMUs the last stands for all. */
enum vpmu {
    VPMU_WORKING,
    VPMU_COUNTING_ONLY,
    VPMU_BROKEN,
    VPMU_ABSENT,
    VPMU_DENIED,
    VPMU_UNTESTED,
};

struct probe_result {
    struct facts facts;
    struct access access; /* all zeros for a capture, like the experiments */
    struct trial_series trials;
    char instance_id[32]; /* for a remedy to paste; empty if unknown */

    struct platform platform;
    struct advertised advertised;
    enum vpmu vpmu;
    char vpmu_facts[512];
    struct assessment assessment; /* for a capture, a forecast */
};

void probe_this_machine(struct probe_result *result, bool thorough);
bool probe_capture(struct probe_result *result, const char *folder, struct error *error);
/* A local one can be declared AUTO(probe_result). */
void probe_result_release(struct probe_result *result);
#define probe_result_auto probe_result_release

/* Fills the second half from the first, and touches nothing else. */
void probe_decide(struct probe_result *result);

enum vpmu pmu_judge(const struct probe_result *result, const struct pmu_results *pmu);
/* As in `probe --json`. */
const char *vpmu_key(enum vpmu vpmu);
