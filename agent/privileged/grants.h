/*
 * Which processes are the run's targets, as the broker sees for itself. The worker learns of them
 * from the kernel's records, but its word counts for nothing here.
 */
#pragma once

#include "agent/target/selection.h"
#include "common/intern.h"
#include "common/map.h"

/* Starts as zeros, but for the first two. */
struct grants {
    const struct selection *selection;
    int named_at_exec; /* the BPF map of those whose name matched at an exec, or -1 */

    uint64_t began;        /* in 10 ms since boot */
    struct map starts;     /* by PID: its start time, plus 1 */
    size_t count_at_sweep; /* of those */
    struct intern origins; /* the targets' users and cgroups */
    struct map ancestors;  /* a set of PIDs: those that may adopt a target's orphans */
};

/* The command's PID may be 0. Appends the others, as selection_find_first() does. */
bool grants_find_first(struct grants *grants, pid_t command, pid_list *found, struct error *error);
/* Appends all that are alive. */
void grants_find(struct grants *grants, pid_list *found);
/* Whether a process or thread is a target. If not, errno is ESRCH, as for one that has gone. */
bool grants_allow(struct grants *grants, pid_t id);
