/* Private to worker.c, which sets a worker up, and to main_loop.c and housekeeping.c. */
#pragma once

#include "agent/bpf/proc_notify.h"
#include "agent/clocks/guest_clocks.h"
#include "agent/clocks/guest_pause.h"
#include "agent/sampler/rate_governor.h"
#include "agent/sampler/watchdog.h"
#include "agent/worker/sampler_control.h"
#include "agent/worker/worker.h"

/* Nothing of it is freed: the process ends with its work. */
struct worker {
    struct worker_job *job;
    const struct agent_options *options;
    volatile struct worker_status *status;
    struct channel *supervisor;
    struct broker_connection ancestor; /* over the same socket */

    struct process_table processes;
    struct batcher *batcher;
    struct sampler_control control;

    int64_t began, deadline, next_batch, next_housekeeping, next_search, next_reading;
    uint64_t refusals_noted;

    struct proc_notify *proc_notify; /* or NULL */
    struct guest_clocks *clocks;
    struct clock_offsets offsets;
    int64_t jump;            /* of the guest's time */
    uint64_t losses_checked; /* their count at the last batch */
    struct governor governor;
    int64_t sample_cost, targets_cost; /* what a sample stops its target, and the sum as a delay */
    int64_t costed_at;
    uint64_t samples_costed;
    struct watchdog watchdog;
    bool has_told_of_dead_pmu;
    enum stall_state stall;
};

/* Exits if the supervisor has gone. */
void worker_send(struct worker *worker, enum worker_message type, const void *bytes, size_t size);
/* Until the run is over. */
void worker_sample(struct worker *worker, const struct worker_start *start);
/* Delivers all that was sampled up to `time`. */
void worker_close_batch(struct worker *worker, int64_t time);
/* The same, up to now. Then it makes way for another. */
_Noreturn void worker_retire(struct worker *worker, enum retirement_cause cause);
/* A process that is found from now on is accounted for from its start, if that was just now. */
void worker_expect_young(struct worker *worker, int64_t now);
void worker_read_cpu_times(struct worker *worker, int64_t time);
/* For the batch that is about to be closed; or NULL. It may correct the weight of its samples. */
Virtprof__CpuTimes *worker_settle_cpu_times(struct worker *worker, int64_t time);
void worker_housekeep(struct worker *worker, int64_t now);
