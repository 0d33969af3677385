/*
 * Does what a host asks of an agent that allows control, each request on a thread of its own.
 * These calls are for one thread, and only errands_free() waits.
 */
#pragma once

#include "common/array.h"
#include "proto/control.pb-c.h"

struct errands;

/* `labels` must outlive it. `reply_ready` is an eventfd to write when there is a reply. */
struct errands *errands_new(const string_list *labels, int reply_ready);
void errands_free(struct errands *errands);

void errands_hear(struct errands *errands, const Virtprof__Request *request);
/* The oldest reply, which lasts until the next call; NULL if there is none. */
Virtprof__Reply *errands_next_reply(struct errands *errands);
/* Nobody is listening any more: stops them all, and drops their replies. */
void errands_abandon(struct errands *errands);
