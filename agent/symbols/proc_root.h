/* How to reach one process's files, also after its main thread, or all of it, has gone. */
#pragma once

#include "agent/elf/target_fs.h"
#include "agent/symbols/mapping.h"

struct proc_root {
    struct target_fs_table *views;
    pid_t pid;              /* 0 once the process is known to have ended */
    pid_t tid;              /* a thread that lived at the last look */
    pid_t inner_pid;        /* the PID as the process sees it */
    struct target_fs *view; /* a reference; NULL if the process was never seen alive */
};

/* For the process `pid`. Until its first look it sees what `like` does. */
struct proc_root proc_root_like(const struct proc_root *like, pid_t pid);
void proc_root_release(struct proc_root *proc_root);

/* A process can change its root and its owner at any time. False if it has gone. */
bool proc_root_open(struct proc_root *proc_root);
/* The very file that is mapped, never another that has taken its path. */
struct found_file proc_root_find_mapped(struct proc_root *proc_root, const struct mapping *mapping);
