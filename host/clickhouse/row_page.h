/* A plan's rows, fetched some at a time, in the plan's order and each batch once. */
#pragma once

#include "common/pair_table.h"
#include "host/clickhouse/packed_sums.h"
#include "host/clickhouse/query_plan.h"

/* A batch or a thinned row; or else the rollup of its group. */
struct page_row {
    struct slot_group *group;
    bool is_rollup;

    int64_t start;
    struct store_receipt receipt; /* but for the number, only if they were asked for */
    struct cursor receipts;
    struct section section; /* without sums, if only headers are read */

    struct cursor outline, used; /* see rollup_builder.h */
};

/* Starts as all zeros, but for the first line. A local one can be declared AUTO(row_page). */
struct row_page {
    struct query_plan *plan;
    bool has_receipts;

    ARRAY(struct page_row) rows; /* valid until the next page */
    size_t first, end;           /* of the plan's groups */
    ARRAY(struct result_set) replies;
    size_t guest_first, run_first; /* the groups with which the last row's guest and run began */
    struct pair_table seen;        /* that run's numbers */
};

/* False after the last page, and after a failure. */
bool row_page_next(struct row_page *page, struct http_client *client);
void row_page_release(struct row_page *page);
#define row_page_auto row_page_release

static inline const char *row_page_guest(const struct row_page *page, const struct page_row *row)
{
    return intern_key(&page->plan->guest_names, row->group->guest);
}

/* Fails the client: rows that the plan counted are gone. */
void row_page_note_change(struct http_client *client);
