/* Which of a run's numbers the store has, to tell a new row from a repeat or a clash. */
#pragma once

#include "host/clickhouse/http_client.h"
#include "host/store/receipts.h"

/* clang-format off */
#define RUNS_TABLE(rows) {"wanted_runs", "guest String, run FixedString(16)", rows}
/* clang-format on */

struct number_range {
    uint64_t first, last;
};

/* Starts as all zeros. A local one can be declared AUTO(stored_run). */
struct stored_run {
    receipt_list receipts;
    ARRAY(struct number_range) thinned;
};

/* Of the batches from `first` to `last`. */
struct stored_run stored_run_find(struct http_client *client, const char *guest,
                                  struct content_key run_id, uint64_t first, uint64_t last);
void stored_run_release(struct stored_run *run);
#define stored_run_auto stored_run_release

/* If `replaces`, a thinned row is new even though the store has all its batches. */
enum row_outcome stored_run_judge(const struct stored_run *run, const struct row *row,
                                  bool replaces);
void stored_run_add(struct stored_run *run, const struct row *row);
