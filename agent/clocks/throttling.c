#include "agent/clocks/throttling.h"

#include "common/array.h"
#include "common/cgroup.h"
#include "common/file.h"
#include "common/hash.h"
#include "common/map.h"
#include "common/text.h"

#include <string.h>

#define GROUP_LIMIT 4096

struct group {
    char *folder;
    uint64_t throttled;
};

struct cgroup_throttling {
    char *mounts;
    struct map groups; /* by the hash of the folder */
};

struct cgroup_throttling *cgroup_throttling_new(void)
{
    struct cgroup_throttling *quotas = NEW(struct cgroup_throttling);

    quotas->mounts = cgroup_read_mounts();
    return quotas;
}

static void group_free(struct group *group)
{
    free(group->folder);
    free(group);
}

void cgroup_throttling_free(struct cgroup_throttling *quotas)
{
    if (!quotas)
        return;
    MAP_EACH (entry, &quotas->groups)
        group_free(entry->value);
    map_release(&quotas->groups);
    free(quotas->mounts);
    free(quotas);
}

void cgroup_throttling_add_process(struct cgroup_throttling *quotas, pid_t pid)
{
    AUTO_FREE char *membership = cgroup_read_membership(pid, pid);
    AUTO_FREE char *folder =
        membership && quotas->mounts ? cgroup_folder("cpu", membership, quotas->mounts) : NULL;

    for (; folder && *folder; *strrchr(folder, '/') = '\0') {
        uint64_t key = hash_bytes(folder, strlen(folder)), throttled;

        if (map_get(&quotas->groups, key) || quotas->groups.count >= GROUP_LIMIT ||
            !cgroup_read_throttled(folder, &throttled))
            return;

        struct group *group = NEW(struct group);

        *group = (struct group){text_copy(folder), throttled};
        map_put(&quotas->groups, key, group);
    }
}

uint64_t cgroup_throttling_advance(struct cgroup_throttling *quotas)
{
    AUTO(array) ARRAY(uint64_t) gone = {0};
    uint64_t sum = 0;

    MAP_EACH (entry, &quotas->groups) {
        struct group *group = entry->value;
        uint64_t before = group->throttled;

        if (!cgroup_read_throttled(group->folder, &group->throttled))
            ARRAY_PUSH(&gone, entry->key);
        else if (group->throttled > before)
            sum += group->throttled - before;
    }
    ARRAY_EACH (key, &gone)
        group_free(map_remove(&quotas->groups, *key));
    return sum;
}
