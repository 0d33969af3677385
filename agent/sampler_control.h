/* The sampler in use. This picks it from the fallback chain, and replaces it when it no longer
 * serves. */
#pragma once

#include "agent/sampler/sampler.h"

/* The caller fills `request` and `setting`, but for the plan and the first targets. */
struct sampler_control {
    struct plan_request request;
    struct sampler_setting setting;

    struct fallback_chain chain;
    size_t plan;
    struct sampler *sampler; /* NULL while it is closed */
    Virtprof__Sampling description;
};

/* Makes the fallback chain from the request and the machine as they are now. The sampler control
 * must be closed. */
bool sampler_control_plan(struct sampler_control *control, struct error *error);
const struct sampler_plan *sampler_control_current_plan(const struct sampler_control *control);
bool sampler_control_has_fallback(const struct sampler_control *control);
/* Moves the closed sampler control to the next plan, whose reason is that this one `failed`. */
void sampler_control_fall_back(struct sampler_control *control, const char *failed);

/*
 * Opens the best sampler that will, from the current plan down. At the start of a run,
 * `new_processes` are about to be adopted. Later it is NULL, and the processes in the table are
 * attached again.
 */
bool sampler_control_open(struct sampler_control *control, const pid_list *new_processes,
                          struct error *error);
void sampler_control_close(struct sampler_control *control);

/*
 * A change of the request's `slowdown` takes two steps. The first changes the rate of the open
 * sampler, or returns false if that must be opened again. The second changes the plans, and so the
 * weights: samples from before the change must have been drained by then.
 */
bool sampler_control_set_rate(struct sampler_control *control);
void sampler_control_plan_rate(struct sampler_control *control);

/* The sampler's operations. These may be called also where it has none, or is closed. */
void sampler_control_set_unattended(struct sampler_control *control, bool is_unattended);
bool sampler_control_housekeep(struct sampler_control *control);
void sampler_control_finish(struct sampler_control *control);
/* For the process table, so that it keeps whichever sampler is in use in step. */
struct process_watcher sampler_control_watcher(struct sampler_control *control);
