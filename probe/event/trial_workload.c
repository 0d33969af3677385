#include "probe/event/trial.h"

#include "common/clock.h"

#include <sys/mman.h>

#define MIX_BYTES (2 * MIB)
#define MIX_STEPS 40000

/* In assembly, so that no compiler changes the count. */
static void retire(uint64_t instructions)
{
    uint64_t turns = instructions / 2;

#if defined(__x86_64__)
    __asm__ volatile("1: dec %0; jnz 1b" : "+r"(turns) : : "cc");
#elif defined(__aarch64__)
    __asm__ volatile("1: subs %0, %0, #1; b.ne 1b" : "+r"(turns) : : "cc");
#else
#error "virtprof is for x86-64 and arm64"
#endif
}

void trial_loop(void)
{
    retire(TRIAL_LOOP_INSTRUCTIONS);
}

void trial_short_loop(void)
{
    retire(TRIAL_LOOP_INSTRUCTIONS / 100);
}

/* Fresh pages in a random order, and a branch that goes either way. */
static void wander(volatile uint8_t *bytes)
{
    uint64_t random = 1;

    for (int step = 0; step < MIX_STEPS; step++) {
        random = random * 6364136223846793005U + 1442695040888963407U; /* Knuth's MMIX */
        if (random >> 63)
            bytes[(random >> 32) % MIX_BYTES]++;
    }
}

void trial_mix(void)
{
    struct timespec nap = clock_timespec(50 * MICROSECOND);
    void *pages = mmap(NULL, MIX_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (pages != MAP_FAILED) {
        wander(pages);
        munmap(pages, MIX_BYTES);
    }
    trial_short_loop();
    nanosleep(&nap, NULL);
}
