/* Where `top` gets the recent past from. Each kind of source puts this first in its own struct. */
#pragma once

#include "host/top/position.h"
#include "report/profile/profile.h"

struct top_source {
    const char *title;
    const char *nothing; /* what it means that the list is empty */
    struct top_position start;
    bool is_ready; /* to be read at once; others need some time to pass first */

    /* A finished profile, which the caller owns but must free before the source; or NULL. */
    struct profile *(*read)(struct top_source *source, struct error *error);
    /* NULL, or tells that nothing more will come. */
    bool (*has_ended)(struct top_source *source);
    void (*free)(struct top_source *source);
};

static inline void top_source_free(struct top_source *source)
{
    if (source)
        source->free(source);
}
DEFINE_AUTO(top_source)

/* The texts must outlive the source. `length` is how far each profile reaches back. */
struct top_source *store_source_new(const char *location, const struct profile_filter *filter,
                                    int64_t length, struct error *error);
struct top_source *libvirt_source_new(const char *uri, int64_t length, struct error *error);
