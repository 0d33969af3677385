/*
 * Off-CPU time. Where BPF can, it reports each wait as it ends. What it has not reported, such as
 * a wait that is still going on, is found by polling: the scheduler's own clocks say how long a
 * thread has been blocked, and its stack says where. Without BPF, polls are all there is.
 */
#pragma once

#include "agent/batch/batcher.h"
#include "agent/bpf/payload_abi.h"

struct offcpu;

/* `limit` is the share of a core that the whole agent may take, or 0. */
struct offcpu *offcpu_new(struct process_table *processes, struct stack_walker *walker,
                          struct batcher *batcher, double limit);
void offcpu_free(struct offcpu *waits);

/* Opens the accounts of the threads that are there when the run begins. */
void offcpu_begin(struct offcpu *waits, int64_t time);
/* Adds the wait that has just ended for `sample`, which has all but its kind and weight. */
void offcpu_add_report(struct offcpu *waits, struct sample sample, struct wait_section wait);

/* Polls every thread. All reports up to now must have been added. */
void offcpu_poll(struct offcpu *waits, bool are_reported);
/* Polls are spaced so that they take a bounded share of a CPU, however many threads there are. */
int64_t offcpu_next_poll(const struct offcpu *waits);
/* Whether one now, ahead of its time, would keep to that share. */
bool offcpu_may_poll(const struct offcpu *waits);
