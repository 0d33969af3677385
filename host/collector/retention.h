/* Holds a store to --retain, --max-size and --thin-after, and logs what that deletes. */
#pragma once

#include "host/collector/collector.h"

struct retention;

/* Before the store is opened, since the time of its last change is a check on the clock. */
struct retention *retention_new(const struct collector_options *options, struct error *error);
/* Logs what is left to log. */
void retention_free(struct retention *retention);
DEFINE_AUTO(retention)

/* As store_prune(). */
bool retention_prune(struct retention *retention, struct store *store,
                     struct store_pruning *pruning, struct error *error);
