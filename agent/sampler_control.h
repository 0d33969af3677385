/* The sampler in use. This picks it from the ladder, and replaces it when it no longer serves. */
#pragma once

#include "agent/sampler/sampler.h"

/* The caller fills `request` and `setting`, but for the plan and the first targets. */
struct rig {
    struct plan_request request;
    struct sampler_setting setting;

    struct ladder ladder;
    size_t rung;
    struct sampler *sampler; /* NULL while it is closed */
    Virtprof__Sampling description;
};

/* Makes the ladder from the request and the machine as they are now. The rig must be closed. */
bool rig_plan(struct rig *rig, struct error *error);
const struct plan *rig_current_plan(const struct rig *rig);
bool rig_has_lower_rung(const struct rig *rig);
/* Moves the closed rig to the next rung, whose reason is that this one `failed`. */
void rig_step_down(struct rig *rig, const char *failed);

/*
 * Opens the best sampler that will, from the current rung down. At the start of a run, `newcomers`
 * are about to be adopted. Later it is NULL, and the processes in the table are attached again.
 */
bool rig_open(struct rig *rig, const pid_list *newcomers, struct error *error);
void rig_close(struct rig *rig);

/* The sampler's operations. These may be called also where it has none, or is closed. */
void rig_set_unattended(struct rig *rig, bool is_unattended);
bool rig_tend(struct rig *rig);
void rig_finish(struct rig *rig);
/* For the process table, so that it keeps whichever sampler is in use in step. */
struct process_watcher rig_watcher(struct rig *rig);
