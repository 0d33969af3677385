/* How a profile finds what it already has. For its own files only. */
#pragma once

#include "common/intern.h"
#include "report/profile/profile.h"

/* Each table numbers the entries of the profile's array of the same name. */
enum index_table {
    TEXTS,
    GUESTS,
    SAMPLINGS,
    RUNS,
    PROCESSES,
    THREADS,
    MODULES,
    FUNCTIONS,
    FRAMES,
    STACKS,
    SAMPLES,
    NOTES,
    TABLES
};

struct profile_index {
    struct intern tables[TABLES];
    ARRAY(void *) texts;
};

/* Sets `number` for a key made of the other arguments, and says whether the key is new. */
#define IS_NEW(profile, table, number, ...) \
    is_new(profile, table, number, (uint64_t[]){__VA_ARGS__}, sizeof((uint64_t[]){__VA_ARGS__}))

static inline bool is_new(struct profile *profile, enum index_table table, uint32_t *number,
                          const void *key, size_t size)
{
    bool was_added;

    *number = intern_add(&profile->index->tables[table], key, size, &was_added);
    return was_added;
}

/* The profile's one copy of these bytes, with a NUL after it. */
const void *profile_keep(struct profile *profile, const void *bytes, size_t size);

/* Swaps a text for the profile's copy, and returns that as part of a key. */
static inline uintptr_t adopt(struct profile *profile, const char **text)
{
    *text = profile_text(profile, *text);
    return (uintptr_t)*text;
}
