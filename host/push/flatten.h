/* A packed row as the series that a server is sent. */
#pragma once

#include "common/cursor.h"
#include "report/export/resource_labels.h"

/* Demangled names, since each takes a round trip to the parser. Starts as all zeros. */
struct name_cache {
    struct intern raw_names;
    ARRAY(char *) names; /* NULL for one that stays as it is */
    size_t size;
};

void name_cache_release(struct name_cache *cache);

/*
 * A series for each service and type. The same
 * bytes always give the same samples in the same order. NULL if they make no sense.
 */
struct flat_profile *packed_row_flatten(struct cursor packed, enum label_style style,
                                        struct name_cache *names);
