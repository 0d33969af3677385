/* What concerns all of the connections together. */
#pragma once

#include "host/collector/connection.h"

/* Closes a connection that has not said who it is, if there is no room for another. */
bool connection_table_make_room(struct server *server, const struct arrival *arrival);
/* Hands out what the committer has finished, and lets those read on that waited for it. */
void connection_table_take_results(struct server *server);
/* Ends the conversations of revoked tokens. */
void connection_table_apply_revocations(struct server *server);
/* Ends the conversations that hold most, until all of them together are within the limit. */
void connection_table_limit_memory(struct server *server);

/* The guest's newest conversation, preferring those that allow control. NULL if it has none. */
struct connection *connection_table_find(struct server *server, const char *guest);

typedef ARRAY(Virtprof__Peer *) peer_list;

/* In order of name. The peers last until the next turn of any connection. */
peer_list connection_table_peers(struct server *server);
