/* What a run is to do. */
#pragma once

#include "agent/sampler/sampling_options.h"
#include "agent/target/selection.h"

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
    bool is_repeated;           /* a command that fails has then made no whole run */
    char *ptrace_command;       /* the user's command with --sampler ptrace, to suggest; or NULL */
};
