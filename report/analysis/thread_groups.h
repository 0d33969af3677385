/* The threads of a dump, with those that stand at the same place put together. */
#pragma once

#include "report/profile/profile.h"

struct dumped_thread {
    uint32_t pid, tid;
    const char *name;
};

struct thread_group {
    const char *process, *state;
    const char *lock; /* the futex or file that they wait for, or NULL */
    uint32_t holder;  /* the TID that holds it, or 0 */
    uint32_t stack;
    ARRAY(struct dumped_thread) threads; /* by TID */
};

/* A local one can be declared AUTO(thread_groups). */
struct thread_groups {
    ARRAY(struct thread_group)
    list; /* those that run or wait for a holder first, then the largest */
    size_t thread_count;
};

/* One to load a dump's batches into. */
struct profile *thread_groups_new_profile(const struct profile_filter *filter);
struct thread_groups thread_groups_of(struct profile *profile);
void thread_groups_release(struct thread_groups *groups);
#define thread_groups_auto thread_groups_release

/* Whether its holder waits, through any number of others, for one of its own threads. */
bool thread_group_is_deadlocked(const struct thread_groups *groups,
                                const struct thread_group *group);
