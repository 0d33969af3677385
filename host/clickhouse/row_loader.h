/* A plan's rows into a profile. */
#pragma once

#include "host/clickhouse/query_plan.h"

/* Leaves a failure in the client. */
void clickhouse_load_rows(struct http_client *client, struct query_plan *plan,
                          struct profile *profile);
