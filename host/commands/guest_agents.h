/* Asks the agents in the recorded domains, through a collector, for the names of their code. */
#pragma once

#include "agent/commands/record.h"

/* It begins with a struct guest_informer. */
struct guest_agents;

/* Fails if no collector answers at `state`, which must last. */
struct guest_agents *guest_agents_new(const char *state, const struct agent_options *options,
                                      struct error *error);
void guest_agents_free(struct guest_agents *agents);
DEFINE_AUTO(guest_agents)
