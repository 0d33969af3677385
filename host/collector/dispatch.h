/* What the collector says and does about each message on a connection. */
#pragma once

#include "host/collector/connection.h"

void dialogue_hear(struct connection *connection, Virtprof__Message *message);
void dialogue_take_result(struct connection *connection, const struct job *result);
/* Sends the Acknowledgement that is owed, if one is. */
void dialogue_catch_up(struct connection *connection);
/* Sends a message of the conversation that is under way. Failing to ends it. */
void dialogue_say(struct connection *connection, Virtprof__Message *message);

/* Ends the conversation, and tells both ends why. */
void dialogue_refuse(struct connection *connection, const struct error *error);
/* Tells the log why the connection is over. */
void dialogue_part(struct connection *connection, const struct error *error);
/* Ends the conversation without a word. */
void dialogue_end(struct connection *connection);
