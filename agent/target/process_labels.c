#include "agent/target/process_labels.h"

#include "agent/target/container.h"
#include "agent/target/process_role.h"
#include "agent/target/vmm.h"
#include "common/cgroup.h"
#include "common/clock.h"
#include "common/hash.h"
#include "common/task.h"
#include "common/text.h"
#include "probe/platform/credentials.h"
#include "proto/label_set.h"

#include <string.h>

#define SHORTEST_INTERVAL (20 * MILLISECOND)
/* So labels are stale for at most a fifth of a young process's life. */
#define READINGS_IN_AN_AGE 4
/* An old process hardly ever changes its user or its title. Its readings are spread over this. */
#define SETTLED_AFTER (30 * SECOND)
#define SETTLED_INTERVAL (20 * MINUTE)
#define TITLE_SIZE 256

static char *read_cgroup(pid_t pid)
{
    AUTO_FREE char *membership = cgroup_read_membership(pid, pid);
    AUTO_FREE char *path = membership ? cgroup_main_path(membership) : NULL;
    struct task_status status;

    /* Version 1 gives the root for a process that is exiting. */
    if (path && text_equal(path, "/") &&
        (!task_read_status(pid, pid, &status) || status.is_exiting))
        return NULL;
    return TAKE(path);
}

static void add_if_any(struct buffer *set, const char *key, const char *value)
{
    if (value && *value)
        label_set_add(set, key, value);
}

static void add_groups(struct buffer *set, pid_t pid, const char *cgroup)
{
    AUTO_FREE char *unit = cgroup_unit(cgroup);
    struct container container;

    add_if_any(set, LABEL_UNIT, unit);
    if (container_of(pid, cgroup, &container)) {
        add_if_any(set, LABEL_CONTAINER, container.name);
        add_if_any(set, LABEL_CONTAINER_ID, container.id);
        add_if_any(set, LABEL_POD, container.pod);
    }
    add_if_any(set, LABEL_CGROUP, cgroup);
}

/* A domain keeps its name until its VMM starts another program. */
static void add_domain(struct process_labels *labels, struct buffer *set, pid_t pid,
                       const char *name)
{
    AUTO_FREE char *earlier = labels->is_vmm ? label_set_find(labels->set, LABEL_DOMAIN) : NULL;
    struct vmm vmm;

    if (earlier) {
        label_set_add(set, LABEL_DOMAIN, earlier);
    } else if ((labels->is_vmm = vmm_of(pid, name, &vmm))) {
        label_set_add(set, LABEL_DOMAIN, vmm.domain);
        memcpy(labels->protection, vmm.protection, sizeof(labels->protection));
    }
}

/* A process that is exiting has no title any more. */
static void add_role(struct buffer *set, pid_t pid, const char *earlier_set)
{
    AUTO_FREE char *earlier = label_set_find(earlier_set, LABEL_ROLE);
    char title[TITLE_SIZE];

    add_if_any(set, LABEL_ROLE,
               task_read_arguments(pid, title, sizeof(title)) ? role_in_title(title) : earlier);
}

void process_labels_refresh(struct process_labels *labels, pid_t pid, const char *name,
                            int64_t time)
{
    int64_t interval = (time - labels->young_since) / READINGS_IN_AN_AGE;
    struct buffer set = {0};
    uid_t user;

    if (time < labels->next_reading)
        return;
    labels->next_reading = time + MAX(MIN(interval, labels->longest_interval), SHORTEST_INTERVAL);
    if (labels->may_settle && interval >= SETTLED_AFTER / READINGS_IN_AN_AGE)
        labels->next_reading += (int64_t)(hash_after(time, &pid, sizeof(pid)) % SETTLED_INTERVAL);

    AUTO_FREE char *cgroup = read_cgroup(pid);

    if ((!cgroup && labels->set) || !task_read_user(pid, &user))
        return;
    label_set_add(&set, LABEL_USER, access_identify_often(user).name);
    add_groups(&set, pid, cgroup ?: "");
    add_domain(labels, &set, pid, name);
    if (role_is_possible(name))
        add_role(&set, pid, labels->set ?: "");
    free(labels->set);
    labels->set = buffer_text(&set);
}

void process_labels_restart(struct process_labels *labels, int64_t time)
{
    labels->young_since = time;
    labels->next_reading = 0;
    labels->is_vmm = false;
}

void process_labels_inherit(struct process_labels *child, const struct process_labels *parent)
{
    if (!parent->set)
        return;

    const char *own =
        strstr(parent->set, "\n" LABEL_DOMAIN "=") ?: strstr(parent->set, "\n" LABEL_ROLE "=");

    child->set = own ? duplicate(parent->set, own + 1 - parent->set) : text_copy(parent->set);
}

void process_labels_release(struct process_labels *labels)
{
    free(TAKE(labels->set));
}
