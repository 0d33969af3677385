/* Which processes the user asked for. Their threads and descendants come with them. */
#pragma once

#include "common/array.h"
#include "common/cgroup.h"
#include "common/error.h"

struct selection {
    pid_list pids;
    string_list names; /* shell patterns */
    string_list units;
    ARRAY(struct cgroup) cgroups;
    bool all;
    char **command; /* to run and profile; ends with NULL. Or NULL. */
};

bool selection_is_empty(const struct selection *selection);
/* Whether it can come to match processes that do not exist yet. */
bool selection_is_live(const struct selection *selection);
void selection_add_cgroup(struct selection *selection, const char *typed);

/* Whether a running process is named by `names`, `units`, `cgroups` or `all`. */
bool selection_matches(const struct selection *selection, pid_t pid);
/* The same by its name alone, for a process that may be gone already. */
bool selection_matches_name(const struct selection *selection, const char *name);

/*
 * Appends the running processes that match, or that descend from one that matches or is in
 * `found` already. `pids` play no part, as they may have been reused. This process is left out,
 * unless `all` is set.
 */
void selection_find(const struct selection *selection, pid_list *found);

/*
 * Starts a run's list, from `pids` too; a thread's id stands for its process. Warns of each PID
 * that has gone. Finding nothing fails, unless there is a command or the selection is live.
 */
bool selection_find_first(const struct selection *selection, pid_list *found, struct error *error);
/*
 * The names, units and cgroups that none of `found` matches, as a selection that borrows from
 * this one. Release it with selection_release_unmatched().
 */
struct selection selection_unmatched(const struct selection *selection, const pid_list *found);
void selection_release_unmatched(struct selection *unmatched);
/* Takes out those that a process matches. Without its `name`, it must still be running. */
void selection_remove_matched(struct selection *unmatched, pid_t pid, const char *name);
/* If any are left as a run with other targets starts, warns of them. */
void selection_warn_of_unmatched(const struct selection *unmatched);
/* What to say of those that are left at its end, or NULL. The caller frees it. */
char *selection_describe_unmatched(const struct selection *unmatched);

/* Words the failure of a live selection to match anything. Returns false. */
bool selection_explain_no_match(const struct selection *selection, struct error *error);
