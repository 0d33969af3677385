/* How long CPU quotas have held back a domain's vCPUs. libvirt does not say; their cgroups do. */
#pragma once

#include "common/array.h"
#include "common/intern.h"

struct throttling {
    uint64_t total;
    uint64_t groups; /* totals can be compared only if this, a hash, is the same */
};

/* `mounts` is from cgroup_read_mounts(). */
struct throttling throttling_read(pid_t pid, const pid_list *vcpus, const char *mounts);

/* Adds the folders of the groups whose quotas are the domain's, given a /proc/PID/cgroup. */
void quota_find_groups(const char *membership, const char *mounts, struct intern *folders);
