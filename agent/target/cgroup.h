/* Control groups, version 1 and 2. systemd's units are control groups with known names. */
#pragma once

#include "common/memory.h"

/* A group, with all the groups below it. */
struct cgroup {
    char *controller; /* one of its hierarchy's; "" for version 2; NULL for any hierarchy */
    char *path;       /* as /proc/PID/cgroup has it, with no slash at the end */
};

/*
 * `typed` is a folder in a cgroup file system, or a path as /proc/PID/cgroup has it. `mounts` is
 * the text of /proc/self/mountinfo. The group need not exist: a stopped service has none.
 */
struct cgroup cgroup_parse(const char *typed, const char *mounts);
void cgroup_release(struct cgroup *group);
#define cgroup_auto cgroup_release

/* `membership` is the text of /proc/PID/cgroup. */
bool cgroup_holds(const struct cgroup *group, const char *membership);
/* The folder of the group that holds a process under `controller`; NULL if none is mounted. */
char *cgroup_folder(const char *controller, const char *membership, const char *mounts);
/* `unit` may be a shell pattern, and ".service" may be left off. */
bool unit_holds(const char *unit, const char *membership);
