/*
 * The broker: the process that keeps the agent's privileges. It opens what belongs to the targets
 * and hands it over, and parses none of it.
 */
#pragma once

#include "agent/broker/client.h"
#include "agent/target/selection.h"
#include "common/process/child.h"

/* The supervisor's end. */
struct broker;

/* `command` is the PID of the command to profile, or 0. Appends the other first targets. */
struct broker *broker_new(const struct selection *selection, pid_t command, pid_list *found,
                          struct error *error);
void broker_free(struct broker *broker);
DEFINE_AUTO(broker)

/* A connection for a new worker, in place of the last one's. The caller releases its channel. */
bool broker_admit_worker(struct broker *broker, struct broker_connection *connection,
                         struct error *error);
bool broker_is_target(struct broker *broker, pid_t pid);
/* Readable once it has ended. */
int broker_fd(const struct broker *broker);
