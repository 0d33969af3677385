#include "report/analysis/wait_labels.h"

#include "common/intern.h"
#include "common/text.h"
#include "proto/label_set.h"
#include "report/analysis/owner.h"
#include "report/analysis/wait_site.h"
#include "report/symbolize/demangle.h"

#include <fnmatch.h>
#include <string.h>

/* What the agent said of the waits of one of the profile's threads. */
struct told {
    const char *futex, *locked_file;
    const char *waker_set; /* the attributes from the waker on, or NULL */
    const char *waker;
    uint32_t waker_tid;
    bool waker_waits;
};

/* One blocked sample. */
struct labelled_wait {
    struct profile_sample *sample;
    struct wait_site site;
    uint32_t lock; /* its number */
};

struct lock_use {
    const char *name;
    double time, time_woken_by_waiters;
};

struct labelling {
    struct profile *profile;
    struct map rules;
    struct told *told;        /* by thread */
    struct wait_site **sites; /* by stack; NULL until it is needed */
    ARRAY(struct labelled_wait) waits;
    struct intern lock_numbers;
    ARRAY(struct lock_use) locks;
    struct intern waiters; /* a set of struct lock_waiter */
};

struct lock_waiter {
    const char *guest;
    uint32_t lock, tid;
};

static const char *attribute(struct profile *profile, const struct profile_thread *thread,
                             const char *key)
{
    return profile_find_label(profile, thread->attributes, key);
}

static const char *take_text(struct profile *profile, char *text)
{
    const char *kept = profile_text(profile, text);

    free(text);
    return kept;
}

static const char *name_waker(struct labelling *labelling, const struct profile_thread *thread)
{
    struct profile *profile = labelling->profile;
    const char *name = attribute(profile, thread, ATTRIBUTE_WAKER);
    AUTO(array)
    string_list frames =
        wait_frames_of_text(profile, attribute(profile, thread, ATTRIBUTE_WAKER_STACK) ?: "");
    const char *function = wait_site_of(profile, &labelling->rules, &frames).function;

    return name && function && *name != '['
               ? take_text(profile, text_format("%s in %s", name, function))
               : name;
}

/* The parts of a long wait that polls found have the waker of its last part. */
static void read_threads(struct labelling *labelling)
{
    struct profile *profile = labelling->profile;
    AUTO(intern) struct intern waits = {0};
    AUTO(map) struct map last_parts = {0};
    AUTO_FREE uint32_t *wait_numbers = allocate(profile->threads.count, sizeof(*wait_numbers));

    for (size_t i = 0; i < profile->threads.count; i++) {
        const struct profile_thread *thread = &profile->threads.items[i];
        const char *tid = attribute(profile, thread, ATTRIBUTE_WAKER_TID);
        uintptr_t wait[] = {thread->process, thread->tid,
                            (uintptr_t)attribute(profile, thread, ATTRIBUTE_WAIT)};
        struct told *told = &labelling->told[i];

        told->futex = attribute(profile, thread, ATTRIBUTE_FUTEX);
        told->locked_file = attribute(profile, thread, ATTRIBUTE_LOCKED_FILE);
        told->waker = name_waker(labelling, thread);
        told->waker_set = told->waker ? thread->attributes : NULL;
        told->waker_tid = tid ? strtoul(tid, NULL, 10) : 0;
        told->waker_waits = attribute(profile, thread, ATTRIBUTE_WAKER_WAITS);
        wait_numbers[i] = wait[2] ? 1 + intern_add(&waits, wait, sizeof(wait), NULL) : 0;
        if (wait_numbers[i] && told->waker)
            map_put(&last_parts, wait_numbers[i], told);
    }
    for (size_t i = 0; i < profile->threads.count; i++) {
        const struct told *last = map_get(&last_parts, wait_numbers[i]);
        struct told *told = &labelling->told[i];

        if (last)
            *told = (struct told){told->futex, told->locked_file, last->waker_set,
                                  last->waker, last->waker_tid,   last->waker_waits};
    }
}

static struct wait_site site_of(struct labelling *labelling, const struct profile_sample *sample)
{
    const struct told *told = &labelling->told[sample->thread];
    struct wait_site **known = &labelling->sites[sample->stack];

    if (!*known) {
        AUTO(array) string_list frames = wait_frames_of_stack(labelling->profile, sample->stack);
        struct wait_site site = wait_site_of(labelling->profile, &labelling->rules, &frames);

        *known = duplicate(&site, sizeof(site));
    }

    struct wait_site site = **known;

    if (told->locked_file)
        site.kind = WAIT_FILE_LOCK;
    else if (told->futex && site.kind == WAIT_OTHER)
        site.kind = WAIT_FUTEX;
    return site;
}

/* A condition variable has two futexes, so the offset in it is left out. */
static char *spell_symbol(const char *futex, enum wait_kind kind)
{
    char *name = demangle_variable(futex), *offset = strstr(name, "+0x");

    if (offset && kind == WAIT_CONDITION)
        *offset = '\0';
    return name;
}

static const char *name_waiter(const struct labelling *labelling, const struct labelled_wait *wait)
{
    struct profile *profile = labelling->profile;
    const struct profile_thread *thread = &profile->threads.items[wait->sample->thread];

    return wait->site.function
               ?: take_text(profile,
                            text_format("[%s]", profile->processes.items[thread->process].name));
}

static const char *name_lock(const struct labelling *labelling, const struct labelled_wait *wait)
{
    const struct told *told = &labelling->told[wait->sample->thread];
    enum wait_kind kind = wait->site.kind;
    const char *futex = told->futex ?: "";
    bool is_address = text_starts_with(futex, "0x");

    if (told->locked_file && *told->locked_file)
        return told->locked_file;
    if (kind == WAIT_GIL)
        return profile_text(labelling->profile, wait_kind_names[kind]);
    if (*futex &&
        (kind == WAIT_MUTEX || kind == WAIT_FUTEX || (kind == WAIT_CONDITION && !is_address)))
        return take_text(labelling->profile, spell_symbol(futex, kind));
    return take_text(labelling->profile,
                     text_format("%s in %s", wait_kind_names[kind], name_waiter(labelling, wait)));
}

static struct lock_waiter waiter_of(const struct profile *profile, const struct labelled_wait *wait,
                                    uint32_t tid)
{
    return (struct lock_waiter){profile_guest_of(profile, wait->sample)->name, wait->lock, tid};
}

static void add_wait(struct labelling *labelling, struct profile_sample *sample)
{
    struct profile *profile = labelling->profile;
    struct labelled_wait wait = {.sample = sample, .site = site_of(labelling, sample)};
    const char *name = name_lock(labelling, &wait);

    wait.lock = intern_add(&labelling->lock_numbers, &name, sizeof(name), NULL);
    if (wait.lock == labelling->locks.count)
        ARRAY_PUSH(&labelling->locks, (struct lock_use){.name = name});

    struct lock_waiter waiter =
        waiter_of(profile, &wait, profile->threads.items[sample->thread].tid);

    intern_add(&labelling->waiters, &waiter, sizeof(waiter), NULL);
    ARRAY_PUSH(&labelling->waits, wait);
}

static void weigh_wakers(struct labelling *labelling)
{
    ARRAY_EACH (wait, &labelling->waits) {
        struct lock_use *lock = &labelling->locks.items[wait->lock];
        const struct told *told = &labelling->told[wait->sample->thread];
        struct lock_waiter waker = waiter_of(labelling->profile, wait, told->waker_tid);

        lock->time += (double)wait->sample->weight;
        if (told->waker_waits ||
            (waker.tid && intern_find(&labelling->waiters, &waker, sizeof(waker)) != INTERN_NONE))
            lock->time_woken_by_waiters += (double)wait->sample->weight;
    }
}

/*
 * Those who wait for a lock take turns, so they wake each other. A worker is woken by whoever
 * brings the work, who does not wait there.
 */
static bool is_contended(const struct labelling *labelling, const struct labelled_wait *wait)
{
    const struct lock_use *lock = &labelling->locks.items[wait->lock];
    const char *function = wait->site.function;

    if (!wait_may_be_lock(wait->site.kind) || !function)
        return wait_is_lock(wait->site.kind);
    return lock->time_woken_by_waiters > lock->time / 2 ||
           fnmatch("@(?(*[_.:])@(lock|acquire)?([_(A-Z]*)|*Lock*|*Acquire*)", function,
                   FNM_EXTMATCH) == 0;
}

static void relabel(struct labelling *labelling, const struct labelled_wait *wait)
{
    struct profile_thread thread = labelling->profile->threads.items[wait->sample->thread];
    const struct told *told = &labelling->told[wait->sample->thread];
    AUTO(buffer) struct buffer set = {0};

    label_set_add(&set, WAIT_LOCK, labelling->locks.items[wait->lock].name);
    label_set_add(&set, WAIT_WAITER, name_waiter(labelling, wait));
    label_set_add(&set, WAIT_KIND, wait_kind_names[wait->site.kind]);
    if (is_contended(labelling, wait))
        label_set_add(&set, WAIT_CONTENDED, "yes");
    if (told->waker)
        label_set_add(&set, WAIT_WAKER, told->waker);
    buffer_printf(&set, "%s", told->waker_set ?: thread.attributes);
    thread.attributes = buffer_text(&set);
    wait->sample->thread = profile_add_thread(labelling->profile, thread);
}

void wait_labels_add(struct profile *profile)
{
    struct labelling labelling = {
        .profile = profile,
        .told = allocate(profile->threads.count, sizeof(*labelling.told)),
        .sites = allocate(profile->stacks.count, sizeof(struct wait_site *)),
    };

    read_threads(&labelling);
    ARRAY_EACH (sample, &profile->samples)
        if (sample->kind == SAMPLE_BLOCKED)
            add_wait(&labelling, sample);
    weigh_wakers(&labelling);
    ARRAY_EACH (wait, &labelling.waits)
        relabel(&labelling, wait);

    for (size_t i = 0; i < profile->stacks.count; i++)
        free(labelling.sites[i]);
    free(labelling.sites);
    free(labelling.told);
    map_release(&labelling.rules);
    ARRAY_RELEASE(&labelling.waits);
    ARRAY_RELEASE(&labelling.locks);
    intern_release(&labelling.lock_numbers);
    intern_release(&labelling.waiters);
}
