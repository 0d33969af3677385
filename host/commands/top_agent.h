/* `top`'s source for targets on this machine: an agent, on a thread of its own. */
#pragma once

#include "agent/agent.h"
#include "host/top/source.h"

/* `options` must outlive the source. */
struct top_source *agent_source_new(const struct agent_options *options,
                                    const struct profile_filter *filter, int64_t length,
                                    struct error *error);
/* Stops the agent. `status` is that of a profiled command which ended by itself, or else 0. */
bool agent_source_finish(struct top_source *source, int *status, struct error *error);
