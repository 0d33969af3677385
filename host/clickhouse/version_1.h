/* Reading a store of version 1 out, for migration.c. Nothing else knows its tables. */
#pragma once

#include "host/clickhouse/http_client.h"

/* Each is partitioned by day. A batch is gone once its row of the first is. */
static const char *const old_tables[] = {"batches", "rollups", "sums", "stacks", "symbols", "runs"};

typedef ARRAY(struct row *) row_list;

/* The stacks of one day that have been read. */
struct old_stacks;

struct old_stacks *old_stacks_new(uint32_t day);
void old_stacks_free(struct old_stacks *stacks);

/* Adds a guest's batches of one hour, by their middles, but for those that `batch_sums` has. */
void version_1_read_hour(struct http_client *client, struct old_stacks *stacks, const char *guest,
                         uint32_t hour, row_list *rows);
