#include "agent/runtime/v8/lifetime.h"

#include "common/clock.h"

#define HEAP_PAGE_SIZE (256 * KIB)

struct v8_collections {
    uint64_t heap;
    uint32_t count;
    int64_t watched_from, unchanged_since, checked_at;
};

static uint64_t heap_of(struct runtime_process *process, uint64_t object)
{
    const struct v8_layout *layout = v8_of(process)->layout;
    uint64_t page = object - object % HEAP_PAGE_SIZE;

    if (layout->page_metadata)
        page = runtime_word(process, page + layout->page_metadata);
    return runtime_word(process, page + layout->page_heap);
}

static void read_count(struct runtime_process *process, struct v8_collections *collections)
{
    uint64_t address = collections->heap + v8_of(process)->layout->heap_collections;
    struct {
        uint32_t full, all;
    } counts;

    collections->checked_at = clock_monotonic();

    bool is_read =
        runtime_read(process, address, &counts, sizeof(counts)) && counts.full <= counts.all;
    int64_t now = clock_monotonic();

    if (!is_read || counts.full != collections->count)
        collections->unchanged_since = now;
    if (is_read) {
        collections->count = counts.full;
        collections->watched_from = MIN(collections->watched_from, now);
    }
}

struct js_lifetime js_lifetime_begin(struct runtime_process *process, uint64_t object)
{
    uint64_t heap = heap_of(process, object), key = runtime_key(V8_HEAPS, heap, 0);
    struct v8_collections *collections = map_get(&process->cache, key);

    if (!collections) {
        collections = runtime_add_entry(process, key, sizeof(*collections));
        *collections = (struct v8_collections){heap, .watched_from = INT64_MAX};
    }
    read_count(process, collections);
    return (struct js_lifetime){collections, collections->unchanged_since, .ran_at = -1};
}

bool js_lifetime_reaches(struct runtime_process *process, const struct js_lifetime *lifetime,
                         int64_t time)
{
    if (time > lifetime->collections->checked_at)
        read_count(process, lifetime->collections);
    return lifetime->ran_at >= lifetime->collections->unchanged_since;
}

int64_t js_lifetime_checked_at(const struct js_lifetime *lifetime)
{
    return lifetime->collections->checked_at;
}

bool js_lifetime_covers(struct js_lifetime *lifetime, const struct runtime_step *step)
{
    if (step->time < lifetime->trusted_from && !step->is_asleep)
        return false;
    lifetime->ran_at = MAX(lifetime->ran_at, step->time);
    return true;
}

bool js_lifetime_is_unwatched(const struct js_lifetime *lifetime, int64_t time)
{
    return time < lifetime->collections->watched_from;
}
