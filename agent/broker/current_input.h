/*
 * Which file or process the worker is reading, in memory that its supervisor shares. If the worker
 * crashes or hangs on it, later workers leave it alone.
 */
#pragma once

#include "common/map.h"

struct current_input {
    uint64_t steps;     /* grows while the worker gets on */
    uint64_t key;       /* of the latest, or 0 */
    uint32_t is_in_use; /* so it is the likely cause, and not just a possible one */
    char name[256];
};

/* `skipped` is a set of keys. Both must last. */
void input_watch(volatile struct current_input *current, const struct map *skipped);

bool input_is_skipped(uint64_t key);
void input_begin(uint64_t key, const char *name);
/* Nothing that was begun is being read any more. Any step of the worker's may call it. */
void input_end(void);
