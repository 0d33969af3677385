/*
 * ping_pong [ROUNDS]: two processes pass a byte back and forth on one CPU. With ROUNDS, it does so
 * many for each line of input, and answers with the seconds that they took.
 */
#include "spin.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static NOINLINE void answer(int in, int out)
{
    char byte;

    while (read(in, &byte, 1) == 1 && write(out, &byte, 1) == 1)
        continue;
}

static NOINLINE void serve(int in, int out, long rounds)
{
    char byte = 0;

    while (rounds-- && write(out, &byte, 1) == 1 && read(in, &byte, 1) == 1)
        continue;
}

static double now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

int main(int argc, char **argv)
{
    int there[2], back[2];
    cpu_set_t one;

    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    if (sched_setaffinity(0, sizeof(one), &one) != 0 || pipe(there) != 0 || pipe(back) != 0)
        return 1;
    if (fork() == 0) {
        close(there[1]);
        answer(there[0], back[1]);
        return 0;
    }
    if (argc == 1)
        serve(back[0], there[1], -1);
    while (argc > 1 && getchar() != EOF) {
        double began = now();

        serve(back[0], there[1], strtol(argv[1], NULL, 10));
        printf("%f\n", now() - began);
        fflush(stdout);
    }
    return 0;
}
