/*
 * Off-CPU time. Where BPF can, it reports each wait as it ends. What it has not reported, such as
 * a wait that is still going on, is found by polling: the scheduler's own clocks say how long a
 * thread has been blocked, and its stack says where. Without BPF, polls are all there is.
 */
#pragma once

#include "agent/batch/batcher.h"
#include "agent/bpf/payload_abi.h"
#include "agent/offcpu/wakers.h"

struct offcpu;

/* `limit` is the share of a core that the whole agent may take, or 0. */
struct offcpu *offcpu_new(struct process_table *processes, struct stack_walker *walker,
                          struct batcher *batcher, double limit);
void offcpu_free(struct offcpu *waits);

/* Tells the next call of offcpu_begin() or offcpu_poll() which threads have not run from now on. */
void offcpu_note_clocks(struct offcpu *waits);
/* Opens the accounts of the threads that are there when the run begins, which was at `time`. */
void offcpu_begin(struct offcpu *waits, int64_t time);
void offcpu_add_wake_up(struct offcpu *waits, const struct wake_up *wake_up);

/* A wait that has just ended. */
struct wait_report {
    struct wait_section lengths;
    uint64_t wake_up; /* the id of the one that ended it, or 0 */
    const struct snapshot *user;
};

/* `sample` has all but its kind and weight. */
void offcpu_add_report(struct offcpu *waits, struct sample sample, struct wait_report report);

/*
 * Polls every thread. No wait counts past `end`. If waits are reported, and more will be added,
 * note the clocks before the last drain: a thread that has run since has reports yet to come.
 */
void offcpu_poll(struct offcpu *waits, bool are_reported, int64_t end);
/* Polls are spaced so that they take a bounded share of a CPU, however many threads there are. */
int64_t offcpu_next_poll(const struct offcpu *waits);
/* Whether one now, ahead of its time, would keep to that share. */
bool offcpu_may_poll(const struct offcpu *waits);
