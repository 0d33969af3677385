/* The guest kernel's own account of a batch: steal, waits for a CPU, and throttling by quota. */
#pragma once

#include "agent/target/process_table.h"

struct guest_clocks;

/* Takes the first reading. */
struct guest_clocks *guest_clocks_new(struct process_table *processes);
void guest_clocks_free(struct guest_clocks *clocks);

/* Reads the CPUs' clocks ahead of the rest, which must wait for the batch's last samples. */
void guest_clocks_end_batch(struct guest_clocks *clocks);
/* How far each has advanced since the reading before. It lasts until the next. */
Virtprof__GuestClocks *guest_clocks_read(struct guest_clocks *clocks, bool has_steal_clock);
