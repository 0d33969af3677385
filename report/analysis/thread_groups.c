#include "report/analysis/thread_groups.h"

#include "common/clock.h"
#include "common/intern.h"
#include "common/map.h"
#include "common/text.h"
#include "proto/label_set.h"
#include "report/analysis/amount.h"
#include "report/analysis/owner.h"
#include "report/symbolize/demangle.h"

#include <string.h>

#define RUNNING "running"

struct profile *thread_groups_new_profile(const struct profile_filter *filter)
{
    struct profile *profile = profile_new(filter, MICROSECOND);

    profile->keeps_attributes = profile->keeps_source_places = true;
    return profile;
}

/* A thread that the sampler caught has no state. */
static const char *state_name(const char *letter)
{
    static const struct {
        char letter;
        const char *name;
    } states[] = {{'R', "runnable"}, {'S', "sleeping"}, {'D', "uninterruptible"}, {'T', "stopped"},
                  {'t', "traced"},   {'I', "idle"},     {'P', "parked"}};

    TABLE_EACH (state, states)
        if (letter && *letter == state->letter)
            return state->name;
    return letter ?: RUNNING;
}

/* A bare address says something only if it has a holder. */
static const char *lock_of(struct profile *profile, const char *attributes, bool has_holder)
{
    const char *file = profile_find_label(profile, attributes, ATTRIBUTE_LOCKED_FILE);
    const char *futex = profile_find_label(profile, attributes, ATTRIBUTE_FUTEX);

    if (file && *file)
        return file;
    if (!futex || !*futex || (text_starts_with(futex, "0x") && !has_holder))
        return NULL;

    AUTO_FREE char *name = demangle_variable(futex);
    char *offset = has_holder ? NULL : strstr(name, "+0x");

    if (offset) /* a condition variable has two futexes */
        *offset = '\0';
    return profile_text(profile, name);
}

static struct thread_group group_of(struct profile *profile, const struct profile_sample *sample)
{
    const struct profile_thread *thread = &profile->threads.items[sample->thread];
    const char *holder = profile_find_label(profile, thread->attributes, ATTRIBUTE_HOLDER);

    return (struct thread_group){
        .process = profile->processes.items[thread->process].name,
        .state = state_name(profile_find_label(profile, thread->attributes, ATTRIBUTE_STATE)),
        .lock = lock_of(profile, thread->attributes, holder),
        .holder = holder ? strtoul(holder, NULL, 10) : 0,
        .stack = sample->stack,
    };
}

static int by_tid(const void *one, const void *other)
{
    return COMPARE(((const struct dumped_thread *)one)->tid,
                   ((const struct dumped_thread *)other)->tid);
}

static int urgency(const struct thread_group *group)
{
    return group->holder ? 2 : text_starts_with(group->state, "run");
}

static int by_urgency(const void *one, const void *other)
{
    const struct thread_group *a = one, *b = other;
    int order = COMPARE(urgency(b), urgency(a)) ?: COMPARE(b->threads.count, a->threads.count);

    return order ?: by_tid(a->threads.items, b->threads.items);
}

/* Samples are in order of time, and a thread's first counts. */
struct thread_groups thread_groups_of(struct profile *profile)
{
    struct thread_groups groups = {0};
    AUTO(intern) struct intern keys = {0};
    AUTO(map) struct map seen = {0};

    ARRAY_EACH (sample, &profile->samples) {
        const struct profile_thread *thread = &profile->threads.items[sample->thread];

        if (!sample->count || map_get(&seen, thread->tid))
            continue;
        map_put(&seen, thread->tid, sample);

        struct thread_group like = group_of(profile, sample);
        uintptr_t key[] = {(uintptr_t)like.process, (uintptr_t)like.state, (uintptr_t)like.lock,
                           like.holder, like.stack};
        uint32_t number = intern_add(&keys, key, sizeof(key), NULL);

        if (number >= groups.list.count)
            ARRAY_PUSH(&groups.list, like);
        ARRAY_PUSH(&groups.list.items[number].threads,
                   (struct dumped_thread){profile->processes.items[thread->process].pid,
                                          thread->tid, thread->name});
    }
    groups.thread_count = seen.count;
    ARRAY_EACH (group, &groups.list)
        ARRAY_SORT(&group->threads, by_tid);
    ARRAY_SORT(&groups.list, by_urgency);
    return groups;
}

void thread_groups_release(struct thread_groups *groups)
{
    ARRAY_EACH (group, &groups->list)
        ARRAY_RELEASE(&group->threads);
    ARRAY_RELEASE(&groups->list);
}

/* Those with a holder come first. */
static const struct thread_group *waiting_group(const struct thread_groups *groups, uint32_t tid)
{
    for (size_t i = 0; i < groups->list.count && groups->list.items[i].holder; i++)
        if (bsearch(&(struct dumped_thread){.tid = tid}, groups->list.items[i].threads.items,
                    groups->list.items[i].threads.count, sizeof(struct dumped_thread), by_tid))
            return &groups->list.items[i];
    return NULL;
}

bool thread_group_is_deadlocked(const struct thread_groups *groups,
                                const struct thread_group *group)
{
    const struct thread_group *next = group;

    for (size_t steps = 0; next && next->holder && steps < groups->list.count; steps++)
        if ((next = waiting_group(groups, next->holder)) == group)
            return true;
    return false;
}
