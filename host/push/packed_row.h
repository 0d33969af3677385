/* A row as the outbox keeps it: without the store's keys, and with no more of an address than is
 * shown. */
#pragma once

#include "common/cursor.h"
#include "host/store/row.h"
#include "report/export/resource_labels.h"

/* What the store knows a row by. It points into the packed bytes. */
struct row_identity {
    const char *guest;
    const uint8_t *run_id;
    uint64_t number, fingerprint;
};

void row_pack(const struct row *row, struct buffer *out);
/* Takes it from the start of a packed row. */
struct row_identity packed_row_identity(struct cursor *packed);

/* Demangled names, since each takes a round trip to the parser. Starts as all zeros. */
struct name_cache {
    struct intern raw_names;
    ARRAY(char *) names; /* NULL for one that stays as it is */
    size_t size;
};

void name_cache_release(struct name_cache *cache);

/*
 * A series for each service and type, with the stacks that a report shows by default. The same
 * bytes always give the same samples in the same order. NULL if they make no sense.
 */
struct flat_profile *packed_row_flatten(struct cursor packed, enum label_style style,
                                        struct name_cache *names);
