/* A host's request for a recording, checked and turned into an agent's options. */
#pragma once

#include "agent/agent.h"

/* The options point into the order, and never have a command. Release them after failure too. */
bool record_request_parse(const Virtprof__Order *order, struct agent_options *options,
                          struct error *error);
void record_request_release(struct agent_options *options);
#define order_auto record_request_release

/* The other way round, for a host. The caller frees it, as a message that was unpacked. */
Virtprof__Order *record_request_make(const struct agent_options *options);
