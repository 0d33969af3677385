/*
 * shares [CPU_SECONDS [THREADS]]: spends 60, 30 and 10 percent of its time in three functions.
 * Runs for ever if CPU_SECONDS is 0 or missing.
 */
#include "spin.h"

#include <pthread.h>
#include <stdlib.h>

static double limit;

static NOINLINE void sixty(uint64_t rounds)
{
    spin(6 * rounds);
}

static NOINLINE void thirty(uint64_t rounds)
{
    spin(3 * rounds);
}

static NOINLINE void ten(uint64_t rounds)
{
    spin(rounds);
}

static NOINLINE void *work(void *nothing)
{
    /* Turns differ in length, so that no sampling period keeps in step with them. */
    for (uint64_t turn = 0; limit == 0 || cpu_seconds() < limit; turn++) {
        uint64_t rounds = 100000 + turn * 7919 % 100000;

        sixty(rounds);
        thirty(rounds);
        ten(rounds);
    }
    return nothing;
}

int main(int argc, char **argv)
{
    long threads = argc > 2 ? strtol(argv[2], NULL, 10) : 1;
    pthread_t thread;

    limit = argc > 1 ? strtod(argv[1], NULL) : 0;
    while (--threads > 0)
        pthread_create(&thread, NULL, work, NULL);
    work(NULL);
    return 0;
}
