#include "host/virt/vcpu_throttling.h"

#include "common/cpu_stat.h"
#include "common/file.h"
#include "common/hash.h"
#include "common/text.h"

#include <string.h>

#define CGROUP_ROOT "/sys/fs/cgroup"

/* A line is "NUMBER:CONTROLLERS:PATH". Where both versions are mounted, the first has the CPU. */
static char *folder_of(const char *membership)
{
    AUTO_FREE char *lines = text_copy(membership);
    const char *unified = NULL;

    for (char *rest = lines, *line; (line = strsep(&rest, "\n"));) {
        strsep(&line, ":");

        char *controllers = strsep(&line, ":");

        if (line && !*controllers)
            unified = line;
        while (line && controllers)
            if (text_equal(strsep(&controllers, ","), "cpu"))
                return text_format(CGROUP_ROOT "/cpu%s", line);
    }
    return unified ? text_format(CGROUP_ROOT "%s", unified) : NULL;
}

/*
 * <quota> is set on each vCPU's group and <global_quota> on the domain's, which has "qemu" in its
 * name. A quota further up is shared with others, and its figure is not this domain's.
 */
void quota_find_groups(const char *membership, struct intern *folders)
{
    AUTO_FREE char *folder = folder_of(membership);

    if (!folder)
        return;
    do {
        intern_add_text(folders, folder);
        *strrchr(folder, '/') = '\0';
    } while (strstr(folder, "qemu"));
}

struct throttling throttling_read(pid_t pid, const pid_list *vcpus)
{
    AUTO(intern) struct intern folders = {0};
    struct throttling throttling = {0};

    ARRAY_EACH (tid, vcpus) {
        AUTO_FREE char *membership = file_read_text(64 * KIB, "/proc/%d/task/%d/cgroup", pid, *tid);

        if (membership)
            quota_find_groups(membership, &folders);
    }
    for (uint32_t i = 0; i < folders.count; i++) {
        const char *folder = intern_key(&folders, i);
        AUTO_FREE char *statistics = file_read_text(4 * KIB, "%s/cpu.stat", folder);

        throttling.total += statistics ? cpu_stat_throttled(statistics) : 0;
        throttling.groups += hash_bytes(folder, strlen(folder));
    }
    return throttling;
}
