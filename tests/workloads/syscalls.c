/*
 * syscalls ROUNDS [THREADS]: in each round, each thread calls getppid three times from often() and
 * once from seldom(). Before the rounds it sleeps 5 times, and after them it calls getpgid 7 times.
 */
#include "spin.h"

#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

static long rounds;
static volatile int sink;

NOINLINE void often(void)
{
    for (int i = 0; i < 3; i++)
        sink = getppid();
}

NOINLINE void seldom(void)
{
    sink = getppid();
}

NOINLINE void nap(void)
{
    sink = usleep(1000);
}

static void *work(void *unused)
{
    for (int i = 0; i < 5; i++)
        nap();
    for (long round = 0; round < rounds; round++) {
        often();
        seldom();
    }
    for (int i = 0; i < 7; i++)
        sink = getpgid(0);
    return unused;
}

int main(int argc, char **argv)
{
    pthread_t threads[64];
    int count = argc > 2 ? atoi(argv[2]) : 1;

    rounds = atol(argv[1]);
    for (int i = 1; i < count; i++)
        pthread_create(&threads[i], NULL, work, NULL);
    work(NULL);
    for (int i = 1; i < count; i++)
        pthread_join(threads[i], NULL);
}
