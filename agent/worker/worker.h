/*
 * The worker: the process that drains the sampler, unwinds, names frames and makes batches. It
 * opens its sampler, and then gives up every privilege before it reads anything of a target's. So
 * whenever a sampler must be opened again, it retires, and the supervisor starts another.
 */
#pragma once

#include "agent/batch/batcher.h"
#include "agent/broker/client.h"
#include "agent/broker/current_input.h"
#include "agent/sampler/fallback_chain.h"
#include "agent/worker/agent_options.h"

#define HIGHEST_SLOWDOWN 100000
#define DEAD_PMU "stopped delivering samples"

/* In memory that both share. The supervisor takes none of it on trust. */
struct worker_status {
    struct current_input input;
    struct batcher_counts counts;
    uint64_t processes, processes_ever; /* as of the last batch */
    double slowdown;
    int64_t supervisor_cpu_time;
};

struct worker_job {
    const struct agent_options *options;
    const struct assessment *machine;
    Virtprof__Machine *described;
    struct plan_request request;
    const struct sampler_plan *plan;
    bool has_fallback;

    /* For a run's first worker. The others have NULL and 0, and find the targets again. */
    const pid_list *first_targets;
    pid_t held_command;

    uint64_t first_batch, processes_before;
    struct cursor handover; /* from the one before, if that retired */
    const struct map *skipped_inputs;
    struct broker_connection broker;
    int stop_request; /* an eventfd */
    volatile struct worker_status *status;
};

/* The supervisor answers the first with WORKER_START. See also tracer_service.h. */
enum worker_message {
    WORKER_READY = 1,     /* one byte: whether it samples user space only */
    WORKER_CANNOT_OPEN,   /* struct error */
    WORKER_CANNOT_ATTACH, /* struct error: it has no target */
    WORKER_START,         /* struct worker_start */
    WORKER_STARTED,
    WORKER_BATCH,   /* a packed Batch; after the run's last, the worker exits */
    WORKER_RETIRED, /* struct retirement, and then its handover */
};

struct worker_start {
    int64_t time, deadline; /* of its first batch's start, and of the run's end */
    char note[1024];        /* for that batch, or empty */
};

enum retirement_cause {
    RETIRED_TO_REOPEN, /* as when a CPU has appeared */
    RETIRED_FOR_PAUSE,
    RETIRED_FOR_DEAD_PMU,
};

struct retirement {
    uint64_t cause;
    int64_t jump; /* of the guest's time */
};

/* The `run` of a child_job, for a struct worker_job. */
void worker_run(void *job, struct channel *supervisor);
