/* Private to agent.c, which sets an agent up, and to main_loop.c and housekeeping.c, which keep it
 * going. */
#pragma once

#include "agent/agent.h"
#include "agent/batch/machine_info.h"
#include "agent/bpf/proc_notify.h"
#include "agent/clocks/guest_clocks.h"
#include "agent/clocks/guest_pause.h"
#include "agent/sampler/rate_governor.h"
#include "agent/sampler/watchdog.h"
#include "agent/sampler_control.h"
#include "agent/target/launch.h"

struct agent {
    const struct agent_options *options;
    struct assessment machine;
    struct machine_info machine_info;
    int stop_request; /* an eventfd */

    struct launch *launch; /* NULL without a command */
    struct module_cache *modules;
    struct process_table processes;
    struct stack_walker *walker;
    struct batcher *batcher;
    struct sampler_control control;

    const struct agent_sink *sink;
    int64_t began, ended;
    int64_t next_batch, next_housekeeping, next_search;
    uint64_t refusals_noted;

    struct proc_notify *proc_notify; /* or NULL */
    struct guest_clocks *clocks;
    struct clock_offsets leads;
    int64_t jump; /* of the guest's time, that has not been answered yet */
    struct governor governor;
    struct watchdog watchdog;
    bool has_told_of_dead_pmu;
};

/* Says how samples are being taken, and why. */
void agent_announce(const struct agent *agent);
/* Delivers all that was sampled up to `time`: a batch has one way of sampling, so it ends too. */
bool agent_close_batch(struct agent *agent, int64_t time, struct error *error);
/* The same, and closes the sampler. */
bool agent_close_sampler(struct agent *agent, int64_t time, struct error *error);
bool agent_housekeep(struct agent *agent, int64_t now, struct error *error);
