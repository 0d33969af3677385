/* Serves the control socket, and passes requests on to agents. proto/control.proto describes it. */
#pragma once

#include "host/collector/connection.h"

struct control_server *control_server_new(struct server *server);
void control_server_free(struct control_server *control_server);

/* Takes over a client's socket. */
void control_server_accept(struct control_server *control_server, int fd);
/* Passes an agent's reply to the client that asked that agent. */
void control_server_relay(struct control_server *control_server, const struct connection *from,
                          Virtprof__Reply *reply);
/* Fails the requests that this connection's conversation has not finished. */
void control_server_lose(struct control_server *control_server,
                         const struct connection *connection);
