/* The samples of a plan, summed by ClickHouse, into a profile. */
#pragma once

#include "host/clickhouse/query_plan.h"
#include "host/store/row_details.h"

/* A guest under one description. */
struct sum_source {
    Virtprof__RowDetails *details;
    uint32_t guest, sampling; /* the profile's numbers */
};

struct sum_sources {
    struct intern keys;
    ARRAY(struct sum_source) list; /* by the numbers of their keys */
};

/* NULL if there is none. */
struct sum_source *sources_find(const struct sum_sources *sources, struct content_key key);

/* For a SELECT from `sums`: whose samples a series holds, each column under `function` or "". */
char *series_columns(const struct http_client *client, const char *function);
/* Reads those columns into a sample that has its batch's sampling. */
void take_series(struct profile *profile, uint32_t guest, struct cursor *row,
                 struct profile_sample *sample);

/* Returns how many samples the plan's chunks hold, wanted or not. */
uint64_t clickhouse_load_sums(struct http_client *client, const struct chunk_plan *plan,
                              const struct sum_sources *sources, struct profile *profile);
