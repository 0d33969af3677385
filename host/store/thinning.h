/*
 * Merging a store's old batches into hours.
 *
 * A thinned row stands for consecutive batches of one run that were sampled alike, within one hour
 * of the clock. So what is missing stays missing, and a late batch finds its place free. A batch
 * that straddles the hour is thinned alone, so that a range of whole hours keeps its samples.
 */
#pragma once

#include "host/store/store.h"

/* A guest's batches that start within an hour. */
struct store_hour {
    char *guest;
    int64_t start;
};

/* Starts as all zeros. A local one can be declared AUTO(store_hours). */
struct store_hours {
    ARRAY(struct store_hour) list;
};

void store_hours_add(struct store_hours *hours, const char *guest, int64_t start);
void store_hours_release(struct store_hours *hours);
#define store_hours_auto store_hours_release

/* Gives some of the hours that had ended by `before`, and have batches that are not thinned. */
bool store_list_unthinned(struct store *store, const char *host, int64_t before,
                          struct store_hours *hours, struct error *error);
/*
 * Adds the number of batches that it merged to `count`. Only its last step keeps writers waiting.
 * Of a very large hour it leaves some batches, so that the hour is listed again.
 */
bool store_thin(struct store *store, const struct store_hour *hour, uint64_t *count,
                struct error *error);
