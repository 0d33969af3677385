/*
 * Under Yama, only its ancestors may read the memory of an ordinary user's command. The broker is
 * none, so the worker brings such a request to the supervisor once the broker has been refused.
 */
#pragma once

#include "agent/privileged/broker.h"

/* False if the worker does not take the reply. */
bool ancestor_access_answer(struct broker *broker, struct channel *worker, struct message request);
