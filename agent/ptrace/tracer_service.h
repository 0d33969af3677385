/*
 * The tracer, as the supervisor runs it for the worker. It needs the privileges, and under Yama it
 * must be an ancestor of a command that it traces.
 */
#pragma once

#include "agent/privileged/broker.h"
#include "agent/ptrace/tracer.h"

/* Each but the last two has a reply of its own type, or TRACER_FAILED with a struct error. */
enum tracer_request {
    TRACER_START = 100, /* a period; gives the queue's descriptor. It starts with no targets. */
    TRACER_WATCH,       /* a PID; gives its `image` */
    TRACER_TAKE,        /* gives the events, and then the number of samples that were dropped */
    TRACER_FORGET,      /* a PID */
    TRACER_CONFIGURE,   /* a PID, and a struct capture_settings */
    TRACER_FAILED,
};

/* Starts as zeros, but for the first two. */
struct tracer_service {
    struct broker *broker;
    const struct selection *selection;

    struct event_queue *queue;
    struct tracer *tracer;
    struct buffer taken;
    bool has_told_of_caveat;
};

/* False if it is no such request, or the worker does not take the reply. */
bool tracer_service_answer(struct tracer_service *service, struct channel *worker,
                           struct message request);
/* When this returns, no thread is traced. It may be started again. */
void tracer_service_stop(struct tracer_service *service);
