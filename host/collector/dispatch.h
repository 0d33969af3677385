/* What the collector says and does about each message on a connection. */
#pragma once

#include "host/collector/connection.h"

void dispatch_message(struct connection *connection, Virtprof__Message *message);
void dispatch_take_result(struct connection *connection, const struct commit_job *result);
/* Sends the Acknowledgement that is owed, if one is. */
void dispatch_catch_up(struct connection *connection);
/* Sends a message of the conversation that is under way. Failing to ends it. */
void dispatch_send(struct connection *connection, Virtprof__Message *message);

/* Ends the conversation, and tells both ends why. */
void dispatch_refuse(struct connection *connection, const struct error *error);
/* Tells the log why the connection is over. */
void dispatch_disconnect(struct connection *connection, const struct error *error);
/* Ends the conversation without a word. */
void dispatch_end(struct connection *connection);
