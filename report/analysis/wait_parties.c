#include "report/analysis/wait_parties.h"

#include "common/hash.h"
#include "common/intern.h"
#include "proto/label_set.h"
#include "report/analysis/wait_labels.h"
#include "report/analysis/wait_site.h"

const char *const party_role_names[PARTY_ROLES] = {"waiter", "holder", "waker"};

struct gathering {
    const struct view *view;
    struct intern party_numbers, members;
    ARRAY(uint32_t) places; /* of each party in its list */
    struct map releases;
};

static const char *attribute(struct profile *profile, const struct profile_sample *sample,
                             const char *key)
{
    return profile_find_label(profile, profile->threads.items[sample->thread].attributes, key);
}

static uint32_t id_in(struct profile *profile, const struct profile_sample *sample, const char *key)
{
    return strtoul(attribute(profile, sample, key) ?: "0", NULL, 10);
}

static void add(struct gathering *gathering, party_list *list, struct wait_party like, uint32_t tid,
                const struct profile_sample *sample)
{
    uintptr_t key[] = {(uintptr_t)list, (uintptr_t)like.name, (uintptr_t)like.process};
    bool is_new;
    uint32_t member[] = {intern_add(&gathering->party_numbers, key, sizeof(key), &is_new), tid};

    if (is_new) {
        ARRAY_PUSH(&gathering->places, list->count);
        ARRAY_PUSH(list, like);
    }

    struct wait_party *party = &list->items[gathering->places.items[member[0]]];

    amount_add(&party->amount, amount_of(gathering->view, sample));
    if (like.largest->weight > party->largest->weight)
        party->largest = like.largest;
    intern_add(&gathering->members, member, sizeof(member), &is_new);
    if (is_new && tid && party->thread_count++ < PARTY_THREADS_KEPT)
        party->tids[party->thread_count - 1] = tid;
}

static struct wait_party waker_of(struct profile *profile, const struct profile_sample *sample)
{
    return (struct wait_party){attribute(profile, sample, WAIT_WAKER),
                               attribute(profile, sample, ATTRIBUTE_WAKER_PROCESS),
                               .largest = sample};
}

static uint64_t release_key(struct profile *profile, const struct profile_sample *sample,
                            const char *whose)
{
    uintptr_t parts[] = {(uintptr_t)profile_guest_of(profile, sample)->name,
                         (uintptr_t)attribute(profile, sample, WAIT_LOCK),
                         id_in(profile, sample, whose)};

    return hash_bytes(parts, sizeof(parts));
}

/* A holder is known by its TID alone. It has the stack with which it woke most at that lock. */
static void find_releases(struct gathering *gathering)
{
    struct profile *profile = gathering->view->profile;

    ARRAY_EACH (sample, &profile->samples) {
        if (sample->kind != SAMPLE_BLOCKED || !id_in(profile, sample, ATTRIBUTE_WAKER_TID))
            continue;

        uint64_t key = release_key(profile, sample, ATTRIBUTE_WAKER_TID);
        const struct profile_sample *known = map_get(&gathering->releases, key);

        if (!known || known->weight < sample->weight)
            map_put(&gathering->releases, key, sample);
    }
}

static void add_sample(struct gathering *gathering, party_list *lists,
                       const struct profile_sample *sample)
{
    struct profile *profile = gathering->view->profile;
    const struct profile_thread *thread = &profile->threads.items[sample->thread];
    const struct profile_sample *release =
        map_get(&gathering->releases, release_key(profile, sample, ATTRIBUTE_HOLDER));
    struct wait_party waiter = {attribute(profile, sample, WAIT_WAITER),
                                profile->processes.items[thread->process].name, .largest = sample};

    add(gathering, &lists[PARTY_WAITER], waiter, thread->tid, sample);
    add(gathering, &lists[PARTY_WAKER], waker_of(profile, sample),
        id_in(profile, sample, ATTRIBUTE_WAKER_TID), sample);
    if (release && attribute(profile, sample, WAIT_CONTENDED))
        add(gathering, &lists[PARTY_HOLDER], waker_of(profile, release),
            id_in(profile, sample, ATTRIBUTE_HOLDER), sample);
}

static int by_time(const void *one, const void *other)
{
    const struct wait_party *a = one, *b = other;

    return COMPARE(b->amount.weights[SIDE_MAIN], a->amount.weights[SIDE_MAIN])
               ?: name_order(a->name, b->name);
}

struct wait_parties wait_parties_of(const struct view *view, const struct aggregate *aggregate)
{
    struct profile *profile = view->profile;
    size_t count = view->key.fields & FIELD_WAIT ? aggregate->groups.count : 0;
    struct wait_parties parties = {allocate(count, sizeof(*parties.lists)), count};
    struct gathering gathering = {.view = view};

    if (!count)
        return parties;
    find_releases(&gathering);
    ARRAY_EACH (sample, &profile->samples)
        if (view_side(view, sample) < SIDES)
            add_sample(&gathering, parties.lists[aggregate->group_places[sample->thread]], sample);
    for (size_t i = 0; i < count; i++)
        TABLE_EACH (list, parties.lists[i])
            ARRAY_SORT(list, by_time);
    intern_release(&gathering.party_numbers);
    intern_release(&gathering.members);
    map_release(&gathering.releases);
    ARRAY_RELEASE(&gathering.places);
    return parties;
}

void wait_parties_release(struct wait_parties *parties)
{
    for (size_t i = 0; i < parties->count; i++)
        TABLE_EACH (list, parties->lists[i])
            ARRAY_RELEASE(list);
    free(TAKE(parties->lists));
}

const char *wait_parties_kind(struct profile *profile, const party_list *waiters)
{
    return waiters->count ? attribute(profile, waiters->items->largest, WAIT_KIND) : NULL;
}

string_list wait_party_stack(struct profile *profile, const struct wait_party *party,
                             enum party_role role)
{
    AUTO(array)
    string_list frames =
        role == PARTY_WAITER
            ? wait_frames_of_stack(profile, party->largest->stack)
            : wait_frames_of_text(profile,
                                  attribute(profile, party->largest, ATTRIBUTE_WAKER_STACK) ?: "");
    string_list names = {0};
    size_t first = 0;

    for (size_t i = 0; i + 1 < frames.count; i++)
        if (wait_frame_is_kernel(frames.items[i]) &&
            !wait_frame_is_kernel(frames.items[frames.count - 1]))
            first = i + 1;
    for (size_t i = first; i < frames.count; i++)
        ARRAY_PUSH(&names, wait_frame_name(profile, frames.items[i]));
    return names;
}
