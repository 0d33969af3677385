#include "agent/broker/current_input.h"

#include <string.h>

static struct current_input unwatched;
static volatile struct current_input *shared = &unwatched;
static const struct map *skipped_keys;

void input_watch(volatile struct current_input *current, const struct map *skipped)
{
    shared = current;
    skipped_keys = skipped;
}

bool input_is_skipped(uint64_t key)
{
    return skipped_keys && map_get(skipped_keys, key);
}

void input_begin(uint64_t key, const char *name)
{
    if (shared->key != key) {
        size_t length = strnlen(name, sizeof(shared->name) - 1);

        *(char *)mempcpy((char *)shared->name, name, length) = '\0';
        shared->key = key;
    }
    shared->is_in_use = true;
}

void input_end(void)
{
    shared->is_in_use = false;
    shared->steps++;
}
