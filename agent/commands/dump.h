/* The parts of `dump` that the host's version, which can also ask a guest, builds on. */
#pragma once

#include "agent/agent.h"
#include "common/cli/command.h"
#include "report/profile/sample_filter.h"

struct dump_settings {
    struct agent_options agent;
    struct profile_filter filter;
    bool json;
};

/* Hands the batches of a dump of the settings' targets to `sink`. */
typedef bool dump_source(const void *context, struct dump_settings *settings,
                         const struct agent_sink *sink, struct error *error);

/* Returns the exit status. */
int dump_run(struct dump_settings *settings, const struct arguments *arguments, dump_source *source,
             const void *context);
