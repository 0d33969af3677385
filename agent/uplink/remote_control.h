/*
 * Does what a host asks of an agent that allows control, each request on a thread of its own.
 * These calls are for one thread, and only remote_control_free() waits.
 */
#pragma once

#include "common/array.h"
#include "proto/control.pb-c.h"

struct remote_control;

/* `labels` must outlive it. `reply_ready` is an eventfd to write when there is a reply. */
struct remote_control *remote_control_new(const string_list *labels, int reply_ready);
void remote_control_free(struct remote_control *remote);

void remote_control_receive(struct remote_control *remote, const Virtprof__Request *request);
/* The oldest reply, which lasts until the next call; NULL if there is none. */
Virtprof__Reply *remote_control_next_reply(struct remote_control *remote);
/* Nobody is listening any more: stops them all, and drops their replies. */
void remote_control_abandon(struct remote_control *remote);
