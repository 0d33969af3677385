/*
 * One row of the result: a process with its threads, and the descendants that have no row of
 * their own. Counters are opened on the threads that exist, and the kernel hands them on to those
 * that come later.
 */
#pragma once

#include "agent/stat/counts.h"
#include "agent/target/selection.h"

struct task_counters;

/*
 * `owners` maps each known process to its tree's counters, and is shared so that none is in two.
 * NULL if the process has gone.
 */
struct task_counters *task_counters_new(pid_t pid, const struct counter_plan *plan,
                                        const struct selection *selection, struct map *owners);
void task_counters_free(struct task_counters *counters);

pid_t task_counters_pid(const struct task_counters *counters);
/* Takes in a descendant, so that it stays known if its parent ends. */
void task_counters_adopt(struct task_counters *counters, pid_t pid);
/* Forgets the members that have gone. Returns whether any is still running. */
bool task_counters_prune(struct task_counters *counters);

/*
 * Opens the counters, in place of any that are open; what those counted is kept. With `at_exec`
 * they start when the process runs its program. Returns 0 or an errno.
 */
int task_counters_attach(struct task_counters *counters, bool at_exec);
bool task_counters_is_attached(const struct task_counters *counters);

/* For events that come from /proc. */
void task_counters_poll(struct task_counters *counters, bool counts_switches);
struct accounting *task_counters_accounting(struct task_counters *counters);

void task_counters_read(struct task_counters *counters, struct counts_row *row);
