#include "common/hash.h"

#include <sys/auxv.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

static uint64_t seed;

__attribute__((constructor)) static void choose_seed(void)
{
    /* The kernel gives every program 16 random bytes. Hashing them keeps them secret. */
    seed = XXH3_64bits((const void *)getauxval(AT_RANDOM), 16);
}

uint64_t hash_bytes(const void *bytes, size_t size)
{
    return XXH3_64bits_withSeed(bytes, size, seed);
}

uint64_t hash_after(uint64_t before, const void *bytes, size_t size)
{
    /* XXH3 folds its seed straight into short input, so a small change of each could cancel out. */
    return XXH3_64bits_withSeed(bytes, size, seed + before * 0x9e3779b97f4a7c15U);
}

uint64_t hash_number(uint64_t number)
{
    return XXH3_64bits_withSeed(&number, sizeof(number), seed);
}
