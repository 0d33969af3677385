/* The guest kernel's own account of a batch: steal, waits for a CPU, and throttling by quota. */
#pragma once

#include "agent/target/process_table.h"

struct clocks;

/* Takes the first reading. */
struct clocks *clocks_new(struct process_table *processes);
void clocks_free(struct clocks *clocks);

/* How far each has advanced since the reading before. It lasts until the next. */
Virtprof__GuestClocks *clocks_read(struct clocks *clocks, bool has_steal_clock);
