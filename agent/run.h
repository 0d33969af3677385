/* What agent.c sets up and run.c keeps going. Nothing outside those two includes this. */
#pragma once

#include "agent/agent.h"
#include "agent/batch/identity.h"
#include "agent/sampler/rig.h"
#include "agent/target/launch.h"
#include "agent/watch/silence.h"

struct agent {
    const struct agent_options *options;
    struct assessment machine;
    struct identity identity;
    int stop_request; /* an eventfd */

    struct launch *launch; /* NULL without a command */
    struct module_cache *modules;
    struct process_table processes;
    struct stack_walker *walker;
    struct batcher *batcher;
    struct rig rig;

    const struct agent_sink *sink;
    int64_t began, ended;
    int64_t next_batch, next_tending, next_search;
    uint64_t refusals_noted;
    struct silence silence;
    bool has_told_of_silence;
};
