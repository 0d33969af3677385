/*
 * For which samples a read of code or bytecode holds. Only a full collection frees or moves those,
 * and each heap counts its own. So what is read after a sample is right for it if none came
 * between, and then stays right until the next.
 */
#pragma once

#include "agent/runtime/v8/heap.h"

struct js_lifetime {
    struct v8_collections *collections; /* of its heap */
    int64_t trusted_from;
    int64_t ran_at; /* the latest sample that was found in it */
};

/* Call it after reading the object, so that a collection during the read counts. */
struct js_lifetime js_lifetime_begin(struct runtime_process *process, uint64_t object);
/* Whether it had not been freed by `time`. Freed memory may look unchanged, so no read can tell. */
bool js_lifetime_reaches(struct runtime_process *process, const struct js_lifetime *lifetime,
                         int64_t time);
/* The latest time for which that answer holds too. */
int64_t js_lifetime_checked_at(const struct js_lifetime *lifetime);
/* Whether the object, which is there now, was there at the sample. If so, notes that it ran. */
bool js_lifetime_covers(struct js_lifetime *lifetime, const struct runtime_step *step);
/* Whether the count says nothing of `time`: it was first read later, or cannot be read. */
bool js_lifetime_is_unwatched(const struct js_lifetime *lifetime, int64_t time);
