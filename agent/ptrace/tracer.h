/*
 * The thread that takes the samples. It does nothing else, so that no target ever stands still
 * while the agent unwinds, reads symbols or writes.
 */
#pragma once

#include "agent/ptrace/event_queue.h"

struct tracer;

/* `queue` must outlive it. */
struct tracer *tracer_new(struct event_queue *queue, int64_t period, struct error *error);
/* Ends all tracing. False if its thread is stuck and was left behind, still using the queue. */
bool tracer_free(struct tracer *tracer);

/* `image` is that of the program whose mappings the agent knows, from its task_status. */
void tracer_watch(struct tracer *tracer, pid_t pid, uint64_t image);
void tracer_forget(struct tracer *tracer, pid_t pid);
/* For a process that is watched. */
void tracer_configure(struct tracer *tracer, pid_t pid, const struct capture_settings *settings);

int64_t tracer_cpu_time(const struct tracer *tracer);
