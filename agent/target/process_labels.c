#include "agent/target/process_labels.h"

#include "common/cgroup.h"
#include "common/clock.h"
#include "common/task.h"
#include "common/text.h"
#include "probe/platform/credentials.h"
#include "proto/label_set.h"

#define SHORTEST_INTERVAL (50 * MILLISECOND)
#define LONGEST_INTERVAL (10 * SECOND)

static char *read_user(pid_t pid)
{
    static struct {
        struct user_account account;
        int64_t good_until;
    } known[16];
    uid_t uid;

    if (!task_read_user(pid, &uid))
        return NULL;

    __typeof__(*known) *slot = &known[uid % LENGTH(known)];

    if (slot->account.uid != uid || slot->good_until < clock_monotonic()) {
        slot->account = access_identify(uid);
        slot->good_until = clock_monotonic() + MINUTE;
    }
    return text_copy(slot->account.name);
}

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

/* A reader gives NULL if the process has no such label, or has gone. */
static const struct {
    const char *key;
    char *(*read)(pid_t pid);
} readers[] = {
    {"user", read_user},
    {"cgroup", read_cgroup},
};

void process_labels_refresh(struct process_labels *labels, pid_t pid, int64_t time)
{
    struct buffer set = {0};

    if (time < labels->next_reading)
        return;
    labels->next_reading =
        time + MIN(MAX(time - labels->young_since, SHORTEST_INTERVAL), LONGEST_INTERVAL);
    TABLE_EACH (reader, readers) {
        AUTO_FREE char *value = reader->read(pid) ?: label_set_find(labels->set ?: "", reader->key);

        if (value)
            label_set_add(&set, reader->key, value);
    }
    free(labels->set);
    labels->set = set.size ? buffer_text(&set) : NULL;
}

void process_labels_restart(struct process_labels *labels, int64_t time)
{
    labels->young_since = time;
    labels->next_reading = 0;
}

void process_labels_inherit(struct process_labels *child, const struct process_labels *parent)
{
    child->set = parent->set ? text_copy(parent->set) : NULL;
}

void process_labels_release(struct process_labels *labels)
{
    free(TAKE(labels->set));
}
