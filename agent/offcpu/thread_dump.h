/*
 * One stack of every thread, none of which is stopped or woken for it. One that sleeps is read as
 * it is. One that runs is left to the sampler.
 */
#pragma once

#include "agent/batch/batcher.h"

struct thread_dump;

struct thread_dump *thread_dump_new(struct process_table *processes, struct stack_walker *walker,
                                    struct batcher *batcher);
void thread_dump_free(struct thread_dump *dump);
DEFINE_AUTO(thread_dump)

/* Call it after each drain, until it says that every thread has a sample. */
bool thread_dump_advance(struct thread_dump *dump);
