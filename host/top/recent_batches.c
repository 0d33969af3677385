#include "host/top/recent_batches.h"

#include "common/clock.h"
#include "proto/net/wire.h"
#include "report/profile/batch_loader.h"

#include <pthread.h>
#include <string.h>

struct kept_batch {
    Virtprof__Batch *batch;
    int64_t middle; /* by the monotonic clock */
};

struct kept_segment {
    struct segment segment;
    ARRAY(struct kept_batch) batches;
};

struct recent_batches {
    pthread_mutex_t lock;
    int64_t length;
    ARRAY(struct kept_segment) segments;
};

struct recent_batches *recent_batches_new(int64_t length)
{
    struct recent_batches *window = NEW(struct recent_batches);

    pthread_mutex_init(&window->lock, NULL);
    window->length = length;
    return window;
}

/* Batches are in order of arrival. Each goes when its middle does. */
static void drop_batches(struct kept_segment *segment, int64_t oldest)
{
    struct kept_batch *batches = segment->batches.items;

    while (segment->batches.count && batches->middle < oldest) {
        virtprof__batch__free_unpacked(batches->batch, NULL);
        memmove(batches, batches + 1, --segment->batches.count * sizeof(*batches));
    }
}

/* The last segment's dictionaries are needed for as long as more of its batches may come. */
static void drop_before(struct recent_batches *window, int64_t oldest, size_t segments_to_keep)
{
    struct kept_segment *segments = window->segments.items;
    size_t gone = 0;

    for (; gone < window->segments.count; gone++) {
        drop_batches(&segments[gone], oldest);
        if (segments[gone].batches.count || gone + segments_to_keep >= window->segments.count)
            break;
        segment_release(&segments[gone].segment);
        ARRAY_RELEASE(&segments[gone].batches);
    }
    window->segments.count -= gone;
    if (gone)
        memmove(segments, segments + gone, window->segments.count * sizeof(*segments));
}

void recent_batches_free(struct recent_batches *window)
{
    if (!window)
        return;
    drop_before(window, INT64_MAX, 0);
    ARRAY_RELEASE(&window->segments);
    pthread_mutex_destroy(&window->lock);
    free(window);
}

static Virtprof__Batch *copy_without_dictionary(const Virtprof__Batch *batch)
{
    Virtprof__Batch bare = *batch;

    bare.dictionary = NULL;
    return message_copy(&bare.base);
}

static bool add_locked(struct recent_batches *window, const Virtprof__Batch *batch,
                       struct error *error)
{
    int64_t now = clock_monotonic();
    /* After a pause, one batch can be longer than the window, and is all that there is to show. */
    int64_t middle = now - MIN((int64_t)batch->duration_ns, window->length) / 2;

    drop_before(window, now - window->length, 1);
    if (!window->segments.count || batch->number == batch->segment_start)
        ARRAY_PUSH(&window->segments, (struct kept_segment){0});

    struct kept_segment *last = &window->segments.items[window->segments.count - 1];

    if (segment_take(&last->segment, batch, error)) {
        ARRAY_PUSH(&last->batches, (struct kept_batch){copy_without_dictionary(batch), middle});
        return true;
    }
    drop_before(window, INT64_MAX, 0); /* the failure has emptied their dictionaries */
    return false;
}

bool recent_batches_add(struct recent_batches *window, const Virtprof__Batch *batch,
                        struct error *error)
{
    pthread_mutex_lock(&window->lock);

    bool is_added = add_locked(window, batch, error);

    pthread_mutex_unlock(&window->lock);
    return is_added;
}

struct profile *recent_batches_profile(struct recent_batches *window,
                                       const struct profile_filter *filter, bool keeps_labels)
{
    static const uint8_t only_run[RUN_ID_SIZE];
    struct profile *profile = profile_new(filter, TIME_STEP_NONE);

    profile->keeps_labels = keeps_labels;
    profile->keeps_attributes = filter && filter->wants_exits;
    pthread_mutex_lock(&window->lock);
    drop_before(window, clock_monotonic() - 2 * window->length, 1); /* if no more have come */
    ARRAY_EACH (each, &window->segments) {
        struct batch_loader loader = {0};

        ARRAY_EACH (kept, &each->batches) {
            uint32_t guest = batch_loader_add_machine(profile, each->segment.machine, NULL, NULL);

            batch_loader_add_batch(&loader, profile, &each->segment, kept->batch,
                                   batch_header_of(only_run, guest, kept->batch->start_wall_ns));
        }
        batch_loader_release(&loader);
    }
    pthread_mutex_unlock(&window->lock);
    profile_finish(profile);
    return profile;
}
