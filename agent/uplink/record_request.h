/* A host's order for a recording, checked and turned into an agent's options. */
#pragma once

#include "agent/agent.h"

/* The options point into the order, and never have a command. Release them after failure too. */
bool order_read(const Virtprof__Order *order, struct agent_options *options, struct error *error);
void order_release(struct agent_options *options);
#define order_auto order_release
