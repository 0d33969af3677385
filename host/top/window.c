#include "host/top/window.h"

#include "common/clock.h"
#include "report/translation.h"

#include <pthread.h>

struct kept_batch {
    Virtprof__Batch *batch;
    int64_t arrival; /* by the monotonic clock */
};

struct kept_segment {
    struct segment segment;
    ARRAY(struct kept_batch) batches;
};

struct window {
    pthread_mutex_t lock;
    int64_t length;
    ARRAY(struct kept_segment) segments;
};

struct window *window_new(int64_t length)
{
    struct window *window = NEW(struct window);

    pthread_mutex_init(&window->lock, NULL);
    window->length = length;
    return window;
}

/* A batch goes when its middle does. The last segment stays, for the dictionaries. */
static void drop_before(struct window *window, int64_t oldest, size_t segments_to_keep)
{
    size_t kept_segments = 0;

    for (size_t i = 0; i < window->segments.count; i++) {
        struct kept_segment *each = &window->segments.items[i];
        size_t kept = 0;

        ARRAY_EACH (old, &each->batches) {
            if (old->arrival - (int64_t)old->batch->duration_ns / 2 >= oldest)
                each->batches.items[kept++] = *old;
            else
                virtprof__batch__free_unpacked(old->batch, NULL);
        }
        each->batches.count = kept;
        if (kept || i + segments_to_keep >= window->segments.count) {
            window->segments.items[kept_segments++] = *each;
        } else {
            segment_release(&each->segment);
            ARRAY_RELEASE(&each->batches);
        }
    }
    window->segments.count = kept_segments;
}

void window_free(struct window *window)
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

    AUTO_FREE uint8_t *packed = allocate(virtprof__batch__get_packed_size(&bare), 1);

    return must_have(virtprof__batch__unpack(NULL, virtprof__batch__pack(&bare, packed), packed));
}

static bool add_locked(struct window *window, const Virtprof__Batch *batch, struct error *error)
{
    int64_t now = clock_monotonic();

    drop_before(window, now - window->length, 1);
    if (!window->segments.count || batch->number == batch->segment_start)
        ARRAY_PUSH(&window->segments, (struct kept_segment){0});

    struct kept_segment *last = &window->segments.items[window->segments.count - 1];

    if (segment_take(&last->segment, batch, error)) {
        ARRAY_PUSH(&last->batches, (struct kept_batch){copy_without_dictionary(batch), now});
        return true;
    }
    drop_before(window, INT64_MAX, 0); /* the failure has emptied their dictionaries */
    return false;
}

bool window_add(struct window *window, const Virtprof__Batch *batch, struct error *error)
{
    pthread_mutex_lock(&window->lock);

    bool is_added = add_locked(window, batch, error);

    pthread_mutex_unlock(&window->lock);
    return is_added;
}

struct profile *window_profile(struct window *window)
{
    struct profile *profile = profile_new(NULL, TIME_STEP_NONE);

    pthread_mutex_lock(&window->lock);
    drop_before(window, clock_monotonic() - 2 * window->length, 1); /* if no more have come */
    ARRAY_EACH (each, &window->segments) {
        struct translation translation = {0};

        ARRAY_EACH (kept, &each->batches)
            translate_batch(&translation, profile,
                            translate_machine(profile, each->segment.machine, NULL, NULL),
                            &each->segment, kept->batch, kept->batch->start_wall_ns);
        translation_release(&translation);
    }
    pthread_mutex_unlock(&window->lock);
    profile_finish(profile);
    return profile;
}
