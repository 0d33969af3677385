/* The names that a JIT gives its code in /tmp/perf-PID.map: lines of "START SIZE NAME", in hex. */
#pragma once

#include "agent/broker/target_file.h"

struct perf_map;

/* Reads nothing yet. */
struct perf_map *perf_map_new(const struct process_view *process);
void perf_map_free(struct perf_map *map);
DEFINE_AUTO(perf_map)

/* From now on the PID may be another process's. */
void perf_map_outlive_process(struct perf_map *map);

/* Reads what is new in the file. True if an earlier answer of perf_map_find() may now be wrong. */
bool perf_map_update(struct perf_map *map);
/* The part of that which follows finding the file. */
bool perf_map_read(struct perf_map *map, const struct target_file *file);

/* NULL if there is no name. It lasts until the next update. */
const char *perf_map_find(struct perf_map *map, uint64_t address);
bool perf_map_is_pythons(const struct perf_map *map);
bool perf_map_is_empty(const struct perf_map *map);
