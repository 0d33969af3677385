/* Control groups, version 1 and 2. systemd's units are control groups with known names. */
#pragma once

#include "common/memory.h"

/* A group, with all the groups below it. */
struct cgroup {
    char *controller; /* one of its hierarchy's; "" for version 2; NULL for any hierarchy */
    char *path;       /* as /proc/PID/cgroup has it, with no slash at the end */
};

/* The texts of /proc/self/mountinfo and of a thread's `cgroup`, or NULL. The caller frees them. */
char *cgroup_read_mounts(void);
char *cgroup_read_membership(pid_t pid, pid_t tid);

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
/* The path that best names a process's group: systemd's, else version 2's, else any but the root.
 */
char *cgroup_main_path(const char *membership);
/* The systemd unit that a group belongs to, or NULL. The caller frees it. */
char *cgroup_unit(const char *path);
/* How long CPU quotas have held a group back. False if the folder is no cgroup, or no longer one.
 */
bool cgroup_read_throttled(const char *folder, uint64_t *nanoseconds);
uint64_t cgroup_parse_throttled(const char *cpu_stat);
/* `unit` may be a shell pattern, and ".service" may be left off. */
bool unit_is_in_path(const char *unit, const char *path);
bool unit_holds(const char *unit, const char *membership);
