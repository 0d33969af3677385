/* The agent, whole: options in, batches out. */
#pragma once

#include "agent/sampler/sampling_options.h"
#include "agent/target/selection.h"
#include "common/error.h"
#include "proto/virtprof.pb-c.h"

/* All zeros is the default for each field, except where said. */
struct agent_options {
    struct selection targets;
    struct sampling_options sampling;
    int64_t duration;    /* 0: until stopped, or until no target is left */
    string_list labels;  /* each is "KEY=VALUE" */
    double max_overhead; /* in percent of one core; 0 for no limit */

    /* Set by the command, not by the user. */
    int64_t interval;           /* the length of a batch; required */
    uint32_t default_frequency; /* required */
    bool is_continuous;         /* a stream: never chooses a costly PMU by itself */
    char *ptrace_command;       /* the user's command with --sampler ptrace, to suggest; or NULL */
};

/*
 * Takes each batch, on the thread that called agent_run(). It may change the batch but not keep
 * it. Rings are drained meanwhile, but only into a bounded reserve, so it should not wait for a
 * network. A failure ends the run.
 */
struct agent_sink {
    bool (*take)(void *context, Virtprof__Batch *batch, struct error *error);
    void *context;
};

struct agent_progress {
    int64_t elapsed;
    uint64_t samples, lost;
    size_t processes; /* now being profiled */
    uint64_t processes_ever;
};

struct agent;

/*
 * Probes the machine, finds the targets and attaches to them. A command to profile is forked, but
 * held until agent_run(). `options` must outlive the agent. A process may have several agents,
 * each on a thread of its own.
 */
struct agent *agent_new(const struct agent_options *options, struct error *error);
void agent_free(struct agent *agent);
DEFINE_AUTO(agent)

/* Samples until the run is over. The sink gets at least one batch, and all that was sampled. */
bool agent_run(struct agent *agent, const struct agent_sink *sink, struct error *error);
/* Ends agent_run() soon. Safe in a signal handler, and from any thread. */
void agent_stop(struct agent *agent);

/* For use in the sink, or after the run. */
struct agent_progress agent_progress(const struct agent *agent);
const Virtprof__Machine *agent_machine(const struct agent *agent);

/*
 * After the run: ends the profiled command if it still runs, and gives its exit status as a shell
 * would. 0 if there was no command, or if it was ended because the time was up.
 */
int agent_command_status(struct agent *agent);
