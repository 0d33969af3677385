/* Private to the files of this folder, which run in the caller's process. */
#pragma once

#include "agent/agent.h"
#include "agent/batch/machine_info.h"
#include "agent/ptrace/tracer_service.h"
#include "agent/target/launch.h"
#include "agent/worker_watch.h"

#define WORKER_EXIT_PATIENCE SECOND /* the kernel takes a while to close events */

struct running_worker {
    struct child child;
    volatile struct worker_status *status;
    struct worker_watch watch;
    bool is_user_only, hangs;
    uint64_t samples_delivered, losses_delivered; /* of those in its status */
};

struct agent {
    const struct agent_options *options;
    struct assessment machine;
    struct machine_info machine_info;
    struct plan_request request;
    struct fallback_chain chain;
    int stop_request; /* an eventfd */
    bool is_stopping, is_over, has_lost_broker, has_command_ended;

    struct launch *launch; /* NULL without a command */
    struct broker *broker;
    struct tracer_service tracing;
    struct running_worker worker;
    struct worker_blame blame;
    unsigned failures_in_a_row;
    struct buffer handover;

    const struct agent_sink *sink;
    struct agent_progress progress;
    int64_t began, deadline;

    /* Of the latest batch. */
    uint64_t batch_number, batch_samples;
    int64_t batch_start, batch_end;
};

/* Probes the machine, and makes the fallback chain. */
bool agent_plan(struct agent *agent, struct error *error);
/*
 * Starts a worker with the best plan that works, from the current one down, and waits until it is
 * ready. `first_targets` is NULL after a run's first.
 */
bool agent_start_best_worker(struct agent *agent, const pid_list *first_targets,
                             struct error *error);
/* Returns as child_finish() does. */
int agent_end_worker(struct agent *agent, int64_t patience);

/* The worker's next message that is not for the tracer. False if it has ended, or hangs. */
bool agent_hear_worker(struct agent *agent, struct message *message);
/* After that has failed: ends it, and blames what it was reading. The caller frees the account. */
char *agent_dismiss_worker(struct agent *agent);
