/* Which rows a reader takes, and in what order: each batch once, or a rollup in the place of many.
 */
#pragma once

#include "host/clickhouse/clickhouse_store.h"
#include "host/clickhouse/stored_run.h"
#include "report/profile/profile.h"

enum batch_reading {
    READS_NOTHING,
    READS_HEADERS,
    READS_SAMPLES, /* and headers */
};

/* A rollup of one run's batches in `span` slots from `slot` on. */
struct rollup_ref {
    uint64_t id; /* 0 if there is none */
    uint32_t span, slot;
};

/* One run's plain batches in one slot, or one thinned row. */
struct slot_group {
    uint32_t guest; /* among the plan's */
    struct content_key run;
    uint32_t slot, thinned;
    struct number_range numbers;
    uint64_t rows, rows_in_time, size; /* with any that were inserted twice */
    int64_t first_start, last_start, first_end, last_end, first_monotonic, last_monotonic;
    int64_t run_start; /* of its run's first plain batch in that time; a thinned row's own */
    unsigned steal_percent;
    bool is_sampled, has_samples;
    bool shares_numbers; /* with another group, perhaps */
    bool is_overlapped;  /* its run is, by another on the same machine */

    enum batch_reading reading;
    struct rollup_ref rollup; /* in the last of the groups that it stands for */
    bool reads_used;          /* stacks of that rollup */
};

/* What the filter wants of a guest's descriptions. */
struct planned_guest {
    bool is_unwanted, is_partly_wanted;
};

/* The caller fills the first part. A local one can be declared AUTO(query_plan). */
struct query_plan {
    struct intern guest_names;
    struct day_range days;
    int64_t first_middle, last_middle; /* bounds for those of the rows */
    int64_t since, until;              /* a row must overlap these */

    ARRAY(struct planned_guest) guests;
    /* By guest; then thinned ones first; then run by run, the earliest first. */
    ARRAY(struct slot_group) groups;
    ARRAY(struct rollup_ref) pooled;
};

void query_plan_release(struct query_plan *plan);
#define query_plan_auto query_plan_release

/* A condition on `start_ns` and `end_ns`, with the arguments `until` and `since`. */
#define IN_TIME "start_ns < %" PRId64 " AND greatest(end_ns, start_ns + 1) > %" PRId64

/* Sets the bounds on middles, from `since`, `until` and the duration of the longest row. */
void query_plan_allow_for(struct query_plan *plan, uint64_t longest);
/* Rows for GUESTS_TABLE. The caller releases them. */
struct buffer query_plan_guest_rows(const struct query_plan *plan);
/* Plans to read every batch's samples. */
void query_plan_find_groups(struct query_plan *plan, struct http_client *client);
/* Plans to read less, wherever the profile will be the same. */
void query_plan_shorten(struct query_plan *plan, struct http_client *client,
                        const struct profile *profile);

/* How many groups from `first` on are plain ones of its run, in its slot of that span. */
size_t query_plan_span(const struct query_plan *plan, size_t first, uint32_t span);
/*
 * A rollup is known by what it was made from. Batches are only ever added, so it stands in for
 * exactly those: once another arrives in its slots, nothing asks for it. The id is 0 if these
 * groups can have none.
 */
struct rollup_ref query_plan_rollup(const struct query_plan *plan, size_t first, uint32_t span);

static inline bool slot_groups_are_of_one_run(const struct slot_group *one,
                                              const struct slot_group *other)
{
    return one->guest == other->guest && key_order(one->run, other->run) == 0;
}

/* An id that no guest can aim at another's. Never 0. */
static inline uint64_t id_of_content(const struct buffer *content)
{
    struct content_key key = content_key_of(content->bytes, content->size);
    struct cursor bytes = cursor_over(key.bytes, sizeof(key.bytes));

    return cursor_u64(&bytes) | 1;
}
