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

struct survey {
    struct evidence evidence;
    struct access access; /* all zeros for a capture, like the experiments */
    struct experiments experiments;
    char instance_id[32]; /* for a remedy to paste; empty if unknown */

    struct platform platform;
    struct advertised advertised;
    enum vpmu vpmu;
    char vpmu_evidence[512];
    struct assessment assessment; /* for a capture, a forecast */
};

void survey_this_machine(struct survey *survey, bool thorough);
bool survey_capture(struct survey *survey, const char *folder, struct error *error);
/* A local one can be declared AUTO(survey). */
void survey_release(struct survey *survey);
#define survey_auto survey_release

/* Fills the second half from the first, and touches nothing else. */
void survey_decide(struct survey *survey);

enum vpmu pmu_judge(const struct survey *survey, const struct pmu_results *pmu);
/* As in `probe --json`. */
const char *vpmu_key(enum vpmu vpmu);
