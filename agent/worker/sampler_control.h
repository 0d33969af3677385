/* The worker's sampler: opening it for a plan, and changing its rate. */
#pragma once

#include "agent/sampler/sampler.h"

/* The caller fills the first three, but for the setting's plan and first targets. */
struct sampler_control {
    struct runtime_host runtimes;
    struct plan_request request;
    struct sampler_plan plan;
    struct sampler_setting setting;

    struct sampler *sampler;
    struct sampler_plan next_plan; /* as the sampler has it, and without `weight_factor` */
    Virtprof__Sampling description;
    ARRAY(Virtprof__SampleType *) other_types; /* of that */
    double weight_factor; /* for cycles: the clock speed of the trial, over the present one */
};

/* In the cheapest way that works. `first_targets` are about to be adopted. */
bool sampler_control_open(struct sampler_control *control, const pid_list *first_targets,
                          struct error *error);

/*
 * A change of the request's `slowdown` takes two steps. The first changes the sampler's rate, or
 * returns false if that takes a new worker. The second changes the plan, and so the weights:
 * samples from before the change must have been drained by then.
 */
bool sampler_control_set_rate(struct sampler_control *control);
void sampler_control_plan_rate(struct sampler_control *control);

/* The sampler's operations. These may be called also where it has none. */
void sampler_control_set_unattended(struct sampler_control *control, bool is_unattended);
bool sampler_control_housekeep(struct sampler_control *control);
bool sampler_control_tune(struct sampler_control *control);
/* Adds their exits, and their vCPUs' waits, since the last call. */
void sampler_control_poll_domains(struct sampler_control *control, int64_t time);
void sampler_control_count_losses(struct sampler_control *control, int64_t end);
/* For the process table, so that it keeps the sampler in step. */
struct process_watcher sampler_control_watcher(struct sampler_control *control);
struct runtime_host *sampler_control_runtimes(struct sampler_control *control,
                                              struct module_cache *modules);
