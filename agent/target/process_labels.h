/* What a process belongs to, as a label set. No record tells of a change, so /proc is polled. */
#pragma once

#include "common/base.h"

/* Starts as all zeros, but for `longest_interval` and `may_settle`. */
struct process_labels {
    char *set; /* NULL if the process was gone before it could be read */
    int64_t young_since, next_reading, longest_interval;
    bool may_settle;     /* and then be read seldom, as a move to another cgroup will be told */
    bool is_vmm;         /* or works for one */
    char protection[16]; /* as in struct vmm */
};

/* Reads them if that is due. If the process has gone, it keeps those that it had. */
void process_labels_refresh(struct process_labels *labels, pid_t pid, const char *name,
                            int64_t time);
/* After a fork or exec, when programs tend to change user and cgroup, they are read more often. */
void process_labels_restart(struct process_labels *labels, int64_t time);
/* All but the domain and the role. */
void process_labels_inherit(struct process_labels *child, const struct process_labels *parent);
void process_labels_release(struct process_labels *labels);
