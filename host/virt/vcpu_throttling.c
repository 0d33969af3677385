#include "host/virt/vcpu_throttling.h"

#include "common/cgroup.h"
#include "common/file.h"
#include "common/hash.h"
#include "common/text.h"

#include <string.h>

/*
 * <quota> is set on each vCPU's group and <global_quota> on the domain's, which has "qemu" in its
 * name. A quota further up is shared with others, and its figure is not this domain's.
 */
void quota_find_groups(const char *membership, const char *mounts, struct intern *folders)
{
    AUTO_FREE char *folder = cgroup_folder("cpu", membership, mounts);

    if (!folder)
        return;
    do {
        intern_add_text(folders, folder);
        *strrchr(folder, '/') = '\0';
    } while (strstr(folder, "qemu"));
}

struct throttling throttling_read(pid_t pid, const pid_list *vcpus, const char *mounts)
{
    AUTO(intern) struct intern folders = {0};
    struct throttling throttling = {0};

    ARRAY_EACH (tid, vcpus) {
        AUTO_FREE char *membership = cgroup_read_membership(pid, *tid);

        if (membership)
            quota_find_groups(membership, mounts, &folders);
    }
    for (uint32_t i = 0; i < folders.count; i++) {
        const char *folder = intern_key(&folders, i);
        uint64_t throttled;

        cgroup_read_throttled(folder, &throttled);
        throttling.total += throttled;
        throttling.groups += hash_bytes(folder, strlen(folder));
    }
    return throttling;
}
