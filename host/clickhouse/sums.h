/* The samples of a plan, summed by ClickHouse, into a profile. */
#pragma once

#include "host/clickhouse/query_plan.h"
#include "host/store/row_details.h"

/* A guest under one description. */
struct source {
    Virtprof__RowDetails *details;
    uint32_t guest, sampling; /* the profile's numbers */
};

struct sources {
    struct intern keys;
    ARRAY(struct source) list; /* by the numbers of their keys */
};

/* NULL if there is none. */
struct source *sources_find(const struct sources *sources, struct content_key key);

#define THREAD_COLUMNS "process_name, thread_name, pid, tid, process_start"
/* Reads those columns, and returns the profile's number for the thread. */
uint32_t take_thread(struct profile *profile, uint32_t guest, struct cursor *row);

/* Returns how many samples the plan's pieces hold, wanted or not. */
uint64_t clickhouse_load_sums(struct client *client, const struct piece_plan *plan,
                              const struct sources *sources, struct profile *profile);
