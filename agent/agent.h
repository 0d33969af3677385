/*
 * The agent, whole: options in, batches out. The caller's process supervises two children: the
 * broker keeps the privileges, and the worker, which has none, does all the sampling and parsing.
 */
#pragma once

#include "agent/worker/agent_options.h"
#include "common/error.h"
#include "proto/virtprof.pb-c.h"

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

/* Makes them those of a dump of their targets. */
void agent_options_set_dump(struct agent_options *options);

struct agent;

/*
 * Probes the machine, finds the targets and attaches to them. A command to profile is forked, but
 * held until agent_run(). `options` must outlive the agent. A process may have several agents,
 * each on a thread of its own, which must last until agent_free().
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
