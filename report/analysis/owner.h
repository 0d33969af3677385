/* Whose samples a row holds. */
#pragma once

#include "report/analysis/view.h"

/* What the key leaves out is NULL or 0, and so is a missing label. It has no padding. */
struct owner {
    const char *labels[KEY_LABEL_LIMIT]; /* in the key's order */
    const char *guest, *process, *thread;
    uint64_t process_start;
    uint32_t pid, tid, run;
    uint32_t is_uncontended; /* with FIELD_WAIT: such waits are ranked last */
};

struct owner owner_of(const struct view *view, const struct profile_thread *thread);
int owner_order(const struct owner *one, const struct owner *other);

/* The first few processes of a group, and how many it has. */
struct process_tally {
    uint32_t pids[FEW_PROCESSES];
    size_t count;
};

/*
 * For a heading, as "nginx: worker (812, 813) in nginx.service". Without `processes` it has no
 * ids. The caller frees it.
 */
char *owner_title(const struct key *key, const struct owner *owner,
                  const struct process_tally *processes);

/* A value of one of the profile's label sets, as a text of the profile's; or NULL. */
const char *profile_find_label(struct profile *profile, const char *set, const char *key);
