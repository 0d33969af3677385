/* Accepts agents at one address, or clients at the control socket. */
#pragma once

#include "host/collector/connection.h"

struct listener;

struct listener *listener_for_agents(struct server *server, const char *text, struct error *error);
struct listener *listener_for_control(struct server *server, const char *state,
                                      struct error *error);
/* Removes the socket file of a listener for agents, if it has one. */
void listener_free(struct listener *listener);

/* As it was typed, but with the port that was chosen for 0. */
const char *listener_address(const struct listener *listener);
/* A listener that fails to accept stops, so as not to spin. This lets it try again. */
void listener_resume(struct listener *listener);
