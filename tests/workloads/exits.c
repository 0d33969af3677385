/* exits CPUIDS CALLS: makes that many VM exits of each kind, and prints the seconds that it took.
 */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

__attribute__((noinline)) static void ask_cpuid(long count)
{
    for (long i = 0; i < count; i++) {
        unsigned leaf = 0;

        __asm__ volatile("cpuid" : "+a"(leaf) : : "ebx", "ecx", "edx");
    }
}

/* KVM refuses it from user mode, but only after the exit. This is AMD's instruction. */
__attribute__((noinline)) static void call_hypervisor(long count)
{
    for (long i = 0; i < count; i++) {
        long call = 0;

        __asm__ volatile("vmmcall" : "+a"(call));
    }
}

static double now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

int main(int count, char **words)
{
    if (count != 3)
        return 1;

    double began = now();

    ask_cpuid(strtol(words[1], NULL, 10));
    call_hypervisor(strtol(words[2], NULL, 10));
    printf("%f\n", now() - began);
    return 0;
}
