/* The batches of runs that overlap, which the server cannot simply sum. See
 * report/profile/overlap.h. */
#pragma once

#include "host/clickhouse/query_plan.h"
#include "report/profile/overlap.h"

struct wanted_batch {
    struct batch_header header;
    struct chunk chunk;
    uint64_t sample_count; /* that the server has yet to sum */
};

typedef ARRAY(struct wanted_batch) wanted_batches;

/*
 * Takes one guest's batches, in order of their starts. Where a batch repeats any of another run's
 * time, this adds the rest of its samples to the profile, and sets its `sample_count` to 0.
 */
void clickhouse_load_overlaps(struct http_client *client, struct day_range days,
                              struct profile *profile, wanted_batches *batches);
