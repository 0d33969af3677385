/* What a worker knows of its targets that the next could not find out. Only workers read it. */
#pragma once

#include "agent/target/process_table.h"
#include "common/buffer.h"
#include "common/cursor.h"

/* Over a pause, the CPU times mean nothing. */
void handover_write(const struct process_table *table, bool has_paused, struct buffer *out);
/* Adopts the run's targets into an empty table. After a crash, `handover` is empty. */
void handover_take_over(struct process_table *table, struct cursor handover);
