/*
 * The user part of a stack in a process that has a runtime: native frames and the language's, each
 * in its place. The runtime's own are marked, for reports to leave out unless asked for them.
 */
#pragma once

#include "agent/runtime/process_runtimes.h"
#include "agent/unwind/unwind.h"

struct mixed_walker;

struct mixed_walker *mixed_walker_new(void);
void mixed_walker_free(struct mixed_walker *walker);

struct mixed_sample {
    const struct snapshot *snapshot;
    int64_t time;
    const char *process_name, *thread_name;
    bool is_main_thread;
    bool is_asleep; /* and stays so, so its frames can be captured now */
};

/* As unwind() does. */
struct unwound mixed_walk(struct mixed_walker *walker, struct unwinder *unwinder,
                          struct process_runtimes *owner, const struct mixed_sample *sample,
                          struct frame *frames, size_t capacity);
