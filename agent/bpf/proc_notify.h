/*
 * Wakes the agent when any thread calls exec, takes a name or exits. Only those events cannot wait:
 * it may be a new target, whose files go when it does, or the last one. So until then an agent can
 * idle.
 */
#pragma once

#include "common/base.h"

struct proc_notify;

/* NULL where BPF is not to be had, or is older than Linux 5.8. */
struct proc_notify *proc_notify_new(void);
void proc_notify_free(struct proc_notify *notify);

/* Readable from such an event until it is consumed. */
int proc_notify_fd(const struct proc_notify *notify);
/* Whether there has been one since the last call. */
bool proc_notify_consume(struct proc_notify *notify);
/* Likewise, whether any task has been moved to another cgroup. That wakes nobody. */
bool proc_notify_consume_moves(struct proc_notify *notify);
