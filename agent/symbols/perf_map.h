/* The names that a JIT gives its code in /tmp/perf-PID.map: lines of "START SIZE NAME", in hex. */
#pragma once

#include "agent/symbols/proc_root.h"

struct jit_map;

/* Reads nothing yet. */
struct jit_map *jit_map_new(const struct viewpoint *viewpoint);
void jit_map_free(struct jit_map *map);
DEFINE_AUTO(jit_map)

/* From now on the PID may be another process's. */
void jit_map_outlive_process(struct jit_map *map);

/* Reads what is new in the file. True if an earlier answer of jit_map_find() may now be wrong. */
bool jit_map_update(struct jit_map *map);
/* The part of that which follows finding the file. */
bool jit_map_read(struct jit_map *map, int fd);

/* NULL if there is no name. It lasts until the next update. */
const char *jit_map_find(struct jit_map *map, uint64_t address);
bool jit_map_is_pythons(const struct jit_map *map);
bool jit_map_is_empty(const struct jit_map *map);
