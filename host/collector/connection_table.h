/* What concerns all of the connections together. */
#pragma once

#include "host/collector/connection.h"

/* Closes a connection that has not said who it is, if there is no room for another. */
bool roster_make_room(struct hub *hub, const struct arrival *arrival);
/* Hands out what the committer has finished, and lets those read on that waited for it. */
void roster_take_results(struct hub *hub);
/* Ends the conversations of revoked tokens. */
void roster_apply_revocations(struct hub *hub);
/* Ends the conversations that hold most, until all of them together are within the limit. */
void roster_limit_memory(struct hub *hub);

/* The guest's newest conversation, preferring those that allow control. NULL if it has none. */
struct connection *roster_find(struct hub *hub, const char *guest);

typedef ARRAY(Virtprof__Peer *) peer_list;

/* In order of name. The peers last until the next turn of any connection. */
peer_list roster_peers(struct hub *hub);
