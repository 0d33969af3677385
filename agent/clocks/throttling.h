/* For how long CPU quotas have held back the cgroups that some processes are in. */
#pragma once

#include "common/base.h"

struct quotas;

struct quotas *quotas_new(void);
void quotas_free(struct quotas *quotas);

/* Watches its cgroup from now on, and those above, for as long as they exist. */
void quotas_add_process(struct quotas *quotas, pid_t pid);
/* Nanoseconds since the last call, summed over groups and CPUs. */
uint64_t quotas_advance(struct quotas *quotas);
