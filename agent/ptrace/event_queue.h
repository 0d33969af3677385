/* What the tracing thread tells the worker, through a queue that neither waits on. */
#pragma once

#include "agent/target/process_table.h"
#include "agent/unwind/unwind.h"
#include "common/buffer.h"

#include <pthread.h>

enum tracer_event_kind {
    TRACER_SAMPLE,
    TRACER_FORK,
    TRACER_EXEC,
    TRACER_EXIT,
    TRACER_REFUSAL, /* a thread ran, but might not be stopped */
    TRACER_SHORT_WRITE,
};

struct tracer_event {
    enum tracer_event_kind kind;
    int64_t time;
    struct task_id task;
    pid_t parent;              /* of a birth: the process in which it happened */
    struct task_status status; /* of a sample or an exec */
    int64_t cpu_time;          /* that a sample or a refusal stands for */
    struct snapshot user;      /* of a sample */
};

struct event_queue {
    int fd; /* an eventfd: readable when there is an event that should not wait */
    pthread_mutex_t lock;
    struct buffer incoming;
    uint64_t dropped; /* samples for which there was no room */
};

/* On failure the cause is in errno. Either way, the queue must be released. */
bool event_queue_start(struct event_queue *queue);
void event_queue_release(struct event_queue *queue);

/* Copies it, with its stack and capture, and gives it the present time. */
void event_queue_push(struct event_queue *queue, struct tracer_event event);
/*
 * Exchanges `events` for those that have come since the last call, each followed by those two.
 * Returns how many samples were dropped meanwhile.
 */
uint64_t event_queue_take(struct event_queue *queue, struct buffer *events);
