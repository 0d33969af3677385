#include "common/map.h"

#include "common/hash.h"

/* The slot that holds `key`, or the free one where it belongs. */
static struct map_entry *find(const struct map *map, uint64_t key)
{
    size_t mask = map->capacity - 1, at = hash_number(key) & mask;

    while (map->slots[at].value && map->slots[at].key != key)
        at = (at + 1) & mask;
    return &map->slots[at];
}

static void grow(struct map *map)
{
    struct map old = *map;

    map->capacity = MAX(old.capacity * 2, 8);
    map->slots = allocate(map->capacity, sizeof(*map->slots));
    MAP_EACH (entry, &old)
        *find(map, entry->key) = *entry;
    free(old.slots);
}

void *map_get(const struct map *map, uint64_t key)
{
    return map->count ? find(map, key)->value : NULL;
}

void map_put(struct map *map, uint64_t key, void *value)
{
    if (map->count >= map->capacity / 2)
        grow(map);

    struct map_entry *entry = find(map, key);

    map->count += !entry->value;
    *entry = (struct map_entry){key, value};
}

void *map_remove(struct map *map, uint64_t key)
{
    void *value = map_get(map, key);

    if (!value)
        return NULL;

    size_t mask = map->capacity - 1, at = find(map, key) - map->slots;

    map->slots[at].value = NULL;
    map->count--;
    /* The entries that follow may have stepped over this slot, so each is placed again. */
    for (at = (at + 1) & mask; map->slots[at].value; at = (at + 1) & mask) {
        struct map_entry moved = map->slots[at];

        map->slots[at].value = NULL;
        *find(map, moved.key) = moved;
    }
    return value;
}

void map_release(struct map *map)
{
    free(map->slots);
    *map = (struct map){0};
}

struct map_entry *map_next(const struct map *map, struct map_entry *after)
{
    for (size_t at = after ? after - map->slots + 1 : 0; at < map->capacity; at++)
        if (map->slots[at].value)
            return &map->slots[at];
    return NULL;
}
