/*
 * Holds a store to --thin-after. It has a thread and a connection of its own, so that commits wait
 * only while an hour's rows are swapped.
 */
#pragma once

#include "host/collector/collector.h"

struct thinner;

struct thinner *thinner_new(const struct collector_options *options, struct error *error);
/* Waits for the hour at hand. */
void thinner_free(struct thinner *thinner);

/* Has it look for hours that had ended by then. It never waits. */
void thinner_wake(struct thinner *thinner, int64_t before);
