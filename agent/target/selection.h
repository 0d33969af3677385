/* Which processes the user asked for. Their threads and descendants come with them. */
#pragma once

#include "common/array.h"
#include "common/error.h"

struct selection {
    pid_list pids;
    string_list names; /* shell patterns */
    string_list units;
    string_list cgroups;
    bool all;
    char **command; /* to run and profile; ends with NULL. Or NULL. */
};

bool selection_is_empty(const struct selection *selection);
/* Whether it can come to match processes that do not exist yet. */
bool selection_is_live(const struct selection *selection);

/* Refuses a unit or cgroup that cannot be meant. */
bool selection_check(const struct selection *selection, struct error *error);
/* Whether a running process is named by `names`, `units`, `cgroups` or `all`. */
bool selection_matches(const struct selection *selection, pid_t pid);
/* The same by the kernel's short name alone, for a process that may be gone already. */
bool selection_matches_name(const struct selection *selection, const char *name);

/*
 * Appends the running processes that are selected, with their descendants, but never this one
 * unless it is asked for by PID or by `all`. A thread's id stands for its process.
 */
void selection_find(const struct selection *selection, pid_list *found);
/* The first selection_find() of a run: warns of PIDs that have gone, and fails if none is left. */
bool selection_find_first(const struct selection *selection, pid_list *found, struct error *error);
