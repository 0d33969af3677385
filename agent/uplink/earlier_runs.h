/* The runs that earlier agents left in the spool folder, for this one to deliver before its own. */
#pragma once

#include "agent/uplink/spool.h"
#include "common/array.h"

struct earlier_run {
    struct spool *spool;
    bool is_refused; /* by the collector that answers at present, or not meant for it */
};

typedef ARRAY(struct earlier_run) earlier_run_list; /* oldest first */

/* Adds those that no other agent holds. */
void earlier_runs_find(earlier_run_list *runs, const struct spool_folder *folder);
void earlier_runs_release(earlier_run_list *runs);

/*
 * Drops their oldest segments until they fit in `size_limit` together with `current`, and removes
 * the runs that have nothing left to deliver. Their losses are then for `current` to tell.
 */
void earlier_runs_trim(earlier_run_list *runs, struct spool *current, size_t size_limit);
/* The oldest that is not refused, or NULL. */
struct earlier_run *earlier_runs_next(const earlier_run_list *runs);
