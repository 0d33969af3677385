/* A few threads that take jobs in turn, and yield the CPU to the rest of the program. */
#pragma once

#include "common/memory.h"

struct workers;

/* Threads are started as they are needed. `job_limit` counts those that run and those that wait. */
struct workers *workers_new(size_t thread_limit, size_t job_limit);
/* False if there are too many already. */
bool workers_submit(struct workers *workers, void (*run)(void *job), void *job);
/* Ends and frees the workers if they are done by `deadline`, on the monotonic clock. Takes NULL. */
bool workers_retire(struct workers *workers, int64_t deadline);
