/* A hash table from numbers to pointers. It starts as all zeros, and does not own the values. */
#pragma once

#include "common/memory.h"

struct map_entry {
    uint64_t key;
    void *value; /* NULL in a free slot */
};

struct map {
    struct map_entry *slots;
    size_t count, capacity;
};

void *map_get(const struct map *map, uint64_t key);
/* `value` may not be NULL. It replaces any that the key had. */
void map_put(struct map *map, uint64_t key, void *value);
/* Returns the value that the key had, or NULL. */
void *map_remove(struct map *map, uint64_t key);
/* Frees the table and leaves it empty. A local one can be declared AUTO(map). */
void map_release(struct map *map);
#define map_auto map_release

/* Points `entry` at each entry, in no order. Nothing may be put or removed meanwhile. */
#define MAP_EACH(entry, map) \
    for (struct map_entry * (entry) = map_next(map, NULL); (entry); (entry) = map_next(map, entry))
struct map_entry *map_next(const struct map *map, struct map_entry *after);
