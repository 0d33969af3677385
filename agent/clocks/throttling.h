/* For how long CPU quotas have held back the cgroups that some processes are in. */
#pragma once

#include "common/base.h"

struct cgroup_throttling;

struct cgroup_throttling *cgroup_throttling_new(void);
void cgroup_throttling_free(struct cgroup_throttling *quotas);

/* Watches its cgroup from now on, and those above, for as long as they exist. */
void cgroup_throttling_add_process(struct cgroup_throttling *quotas, pid_t pid);
/* Nanoseconds since the last call, summed over groups and CPUs. */
uint64_t cgroup_throttling_advance(struct cgroup_throttling *quotas);
