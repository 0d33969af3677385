/* Which processes the user asked for. Their threads and descendants come with them. */
#pragma once

#include "agent/target/matcher.h"
#include "common/array.h"
#include "common/error.h"

struct selection {
    pid_list pids;
    pid_list tids, thread_owners; /* these threads alone, and the process of each, or 0 */
    ARRAY(struct matcher) matchers;
    bool all;
    char **command; /* to run and profile; ends with NULL. Or NULL. */
};

bool selection_is_empty(const struct selection *selection);
/* Whether it names anything but a command. */
bool selection_has_running(const struct selection *selection);
/* Whether it can come to match processes that do not exist yet. */
bool selection_is_live(const struct selection *selection);
/* Whether a running process can come to match without starting a program. */
bool selection_needs_searches(const struct selection *selection);
void selection_add_thread(struct selection *selection, pid_t tid);
void selection_release(struct selection *selection);

/* Whether only some threads of a process are wanted, and none of its children. */
bool selection_limits(const struct selection *selection, pid_t pid);
bool selection_wants_thread(const struct selection *selection, pid_t pid, pid_t tid);

/* Whether a running process is named by a matcher, or by `all`. */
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
 * The matchers that none of `found` fits, as a selection that borrows from this one. Release it
 * with selection_release_unmatched().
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
