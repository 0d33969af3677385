/* Who waited, for whom, and who woke them, in each group of a view whose key has FIELD_WAIT. */
#pragma once

#include "report/analysis/aggregate.h"

#define PARTY_THREADS_KEPT 8

/* The threads that waited in one function, or that woke others from one. */
struct wait_party {
    const char *name;    /* as --by waiter or --by waker has it; NULL if the waker is not known */
    const char *process; /* NULL for a waker that is no thread */
    struct amount amount;
    uint32_t tids[PARTY_THREADS_KEPT];
    size_t thread_count;
    const struct profile_sample *largest; /* that has its stack */
};

typedef ARRAY(struct wait_party) party_list; /* the largest first */

enum party_role {
    PARTY_WAITER,
    PARTY_HOLDER, /* of contended waits only */
    PARTY_WAKER,
    PARTY_ROLES
};

/* A local one can be declared AUTO(wait_parties). */
struct wait_parties {
    party_list (*lists)[PARTY_ROLES]; /* by the place of the group in its aggregate */
    size_t count;
};

extern const char *const party_role_names[PARTY_ROLES];

struct wait_parties wait_parties_of(const struct view *view, const struct aggregate *aggregate);
void wait_parties_release(struct wait_parties *parties);
#define wait_parties_auto wait_parties_release

/* The kind of wait that a group's largest waiter has. */
const char *wait_parties_kind(struct profile *profile, const party_list *waiters);
/*
 * The names in the stack of its largest sample, the innermost first. The kernel's are left out
 * unless there are no others. The caller frees the list.
 */
string_list wait_party_stack(struct profile *profile, const struct wait_party *party,
                             enum party_role role);
