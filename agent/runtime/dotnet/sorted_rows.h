/* Searching a sorted table that is too large to be worth a copy, in memory or in a file. */
#pragma once

#include "agent/runtime/runtime.h"

struct byte_source {
    struct runtime_process *process;
    struct image *file; /* NULL for the process's memory */
};

/* Gives zeros if it fails. */
bool byte_source_read(struct byte_source source, uint64_t at, void *into, size_t size);

struct sorted_rows {
    struct byte_source source;
    uint64_t start;
    uint32_t count;
    uint8_t size, key_at, key_size;
};

/* How many rows have a key of at most `key`. False if they cannot be read. */
bool sorted_rows_count_up_to(const struct sorted_rows *rows, uint64_t key, uint32_t *count);
