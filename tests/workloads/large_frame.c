/* A library with frames that no copy of the stack reaches across. */
#define APART __attribute__((noinline))

long outer(void);

APART static long inner(void)
{
    volatile long count = 0;

    while (count < 10000000)
        count++;
    return count;
}

/* NOLINTNEXTLINE(misc-no-recursion) */
APART static long large(int depth)
{
    volatile char room[200000];

    room[0] = 1;
    return (depth ? large(depth - 1) : inner()) + room[0];
}

long outer(void)
{
    return large(3) + 1;
}
