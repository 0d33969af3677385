/* Work for the workloads to do. */
#pragma once

#include <stdint.h>
#include <time.h>

#define NOINLINE __attribute__((noinline))

/* Burns CPU in the caller's own code, in proportion to `rounds`; a million take about 1 ms. */
static inline __attribute__((always_inline)) void spin(uint64_t rounds)
{
    uint64_t value = 1;

    while (rounds--) {
        value = value * 6364136223846793005U + 1;
        __asm__ volatile("" : "+r"(value));
    }
}

/* Seconds of CPU time that the process has used. */
static inline double cpu_seconds(void)
{
    struct timespec used;

    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    return (double)used.tv_sec + (double)used.tv_nsec / 1e9;
}
