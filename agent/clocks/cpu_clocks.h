/* Each CPU's busy and steal time, from /proc/stat. They advance in steps of 10 ms. */
#pragma once

#include "common/array.h"

struct cpu_times {
    uint64_t busy, steal;
};

/* By number; zeros for one that is offline. */
typedef ARRAY(struct cpu_times) cpu_table;

/* Fills an empty table. */
void cpu_clocks_read(cpu_table *cpus);
