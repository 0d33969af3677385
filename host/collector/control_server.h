/* Serves the control socket, and passes requests on to agents. proto/control.proto describes it. */
#pragma once

#include "host/collector/connection.h"

struct switchboard *switchboard_new(struct hub *hub);
void switchboard_free(struct switchboard *switchboard);

/* Takes over a client's socket. */
void switchboard_accept(struct switchboard *switchboard, int fd);
/* Passes an agent's reply to the client that asked that agent. */
void switchboard_relay(struct switchboard *switchboard, const struct connection *from,
                       Virtprof__Reply *reply);
/* Fails the requests that this connection's conversation has not finished. */
void switchboard_lose(struct switchboard *switchboard, const struct connection *connection);
