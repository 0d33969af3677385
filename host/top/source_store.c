#include "host/top/source.h"

#include "common/clock.h"
#include "host/store/store.h"

struct store_source {
    struct top_source source;
    struct store *store;
    struct profile_filter filter;
    int64_t length;
};

static struct profile *read_store(struct top_source *source, struct error *error)
{
    struct store_source *self = (struct store_source *)source;
    struct profile_filter shown = self->filter;

    self->filter.since = clock_wall() - self->length;

    AUTO(profile) struct profile *profile = profile_new(&self->filter, TIME_STEP_NONE);

    profile->keeps_labels = source->start.level == LEVEL_GROUPS;
    profile->keeps_attributes = self->filter.wants_exits;
    if (!store_query(self->store, profile, error)) {
        self->filter = shown; /* the profile before stays on the screen, and points here */
        return NULL;
    }
    profile_finish(profile);
    return TAKE(profile);
}

static void free_store(struct top_source *source)
{
    store_free(((struct store_source *)source)->store);
    free(source);
}

struct top_source *store_source_new(const char *location, const struct profile_filter *filter,
                                    int64_t length, struct error *error)
{
    struct store *store = store_open(location, STORE_READ, error);

    if (!store)
        return NULL;

    struct store_source *self = NEW(struct store_source);

    *self = (struct store_source){
        .source.title = location,
        .source.nothing = "No guest has been heard from lately. 'virtprof guests' says why.",
        .source.start = {.level = LEVEL_GUESTS},
        .source.is_ready = true,
        .source.read = read_store,
        .source.free = free_store,
        .store = store,
        .filter = *filter,
        .length = length,
    };
    return &self->source;
}
