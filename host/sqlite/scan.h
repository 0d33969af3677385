/* A guest's rows in a range of time. */
#pragma once

#include "host/sqlite/database.h"

#define ROW_COLUMNS "start, is_sampled, fingerprint, digest, details, sums, receipts"

enum row_column {
    COLUMN_START,
    COLUMN_IS_SAMPLED,
    COLUMN_FINGERPRINT,
    COLUMN_DIGEST,
    COLUMN_DETAILS,
    COLUMN_SUMS,
    COLUMN_RECEIPTS,
    ROW_COLUMN_COUNT
};

typedef void row_visitor(void *context, struct cursor run_id, sqlite3_stmt *row);

/*
 * Visits those that overlap the range. Thinned ones come first, as they cannot be cut. The others
 * come run by run, so that where two runs overlap, the earlier one is kept whole.
 */
void sqlite_scan(struct database *database, int64_t guest, int64_t since, int64_t until,
                 row_visitor *visit, void *context);
