/* How to reach one process's files, also after its main thread, or all of it, has gone. */
#pragma once

#include "agent/elf/target_fs.h"
#include "agent/symbols/mapping.h"

struct viewpoint {
    struct file_views *views;
    pid_t pid;              /* 0 once the process is known to have ended */
    pid_t tid;              /* a thread that lived at the last look */
    pid_t inner_pid;        /* the PID as the process sees it */
    struct file_view *view; /* a reference; NULL if the process was never seen alive */
};

/* For the process `pid`. Until its first look it sees what `like` does. */
struct viewpoint viewpoint_like(const struct viewpoint *like, pid_t pid);
void viewpoint_release(struct viewpoint *viewpoint);

/* A process can change its root and its owner at any time. False if it has gone. */
bool viewpoint_look(struct viewpoint *viewpoint);
/* The very file that is mapped, never another that has taken its path. */
struct found_file viewpoint_find_mapped(struct viewpoint *viewpoint, const struct mapping *mapping);
