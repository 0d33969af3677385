/* Whether a stop of a thread may count as a sample of it. */
#pragma once

#include "agent/ptrace/thread_table.h"

/* For a thread that has just stopped. `tick` is the period of the tracer's timer. */
bool sample_is_fair(const struct watched_thread *thread, int64_t tick);
