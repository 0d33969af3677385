/* Counts a plan's events for each of many processes at once. */
#pragma once

#include "agent/stat/counts.h"
#include "agent/target/selection.h"

struct counter;

/*
 * Starts counting. `command` is a process that is held before exec, or 0. A target that is refused
 * is a warning while others remain. The plan and the selection must outlive the counter.
 */
struct counter *counter_new(const struct counter_plan *plan, const struct selection *selection,
                            pid_t command, struct error *error);
void counter_free(struct counter *counter);
DEFINE_AUTO(counter)

/* Takes in new targets and polls /proc, if either is needed. Call it several times a second. */
void counter_refresh(struct counter *counter);
/* Whether every target has ended, and no other can come. */
bool counter_is_finished(struct counter *counter);
/* Warns of the names, units and cgroups for which no process has been found. */
void counter_warn_of_unmatched(const struct counter *counter);
/* Of each row that has far less time than the kernel says that its processes ran. */
void counter_warn_of_uncounted(const struct counter *counter, const struct counts *counts);

/* Replaces what `counts` holds. */
void counter_read(struct counter *counter, struct counts *counts);
/* Once the command has been reaped: adds to a counts what polling /proc missed of it. */
void counter_settle(struct counter *counter, struct counts *counts);
