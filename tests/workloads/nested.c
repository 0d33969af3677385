/* A unit of inlined calls whose code the compiler interleaves. -DNAME= names its one function. */
#include "spin.h"

#ifndef NAME
#define NAME nested
#endif

static inline int smaller(const int *pair)
{
    if (__builtin_expect(pair[0] == pair[1], 0))
        spin(pair[0]);
    return pair[0] < pair[1] ? pair[0] : pair[1];
}

static inline int sum_of_smaller(const int *numbers, int count)
{
    int sum = 0;

    while (count--)
        sum += smaller(numbers + count);
    return sum;
}

int NAME(const int *numbers, int count)
{
    return sum_of_smaller(numbers, count) * sum_of_smaller(numbers + 1, count / 2);
}
