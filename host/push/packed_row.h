/*
 * A row as the outbox keeps it: with the stacks that a report shows by default, and no addresses.
 *
 * Numbers are LEB128, and texts end in a NUL. After the identity, the start and the details come
 * four lists, each after its length:
 *
 *     symbols   module, kind of frame, name, file; a new module brings its path, kind and build ID
 *     frames    symbol, and its line; or for one with no name, where its function starts
 *     stacks    frame, steps back to the caller
 *     sums      thread, stack, kind, count, weight
 */
#pragma once

#include "common/cursor.h"
#include "host/store/row.h"

/* What the store knows a row by. It points into the packed bytes. */
struct row_identity {
    const char *guest;
    const uint8_t *run_id;
    uint64_t number, fingerprint;
};

void row_pack(const struct row *row, struct buffer *out);
/* Takes it from the start of a packed row. */
struct row_identity packed_row_identity(struct cursor *packed);
