/*
 * waits [ROUNDS]: one thread waits 75 percent of its time in one function and 25 in another, a
 * second thread waits from start to end. Runs for ever if ROUNDS is missing.
 */
#include "spin.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

static NOINLINE void long_wait(void)
{
    usleep(30000);
}

static NOINLINE void short_wait(void)
{
    usleep(10000);
}

static NOINLINE void *endless_wait(void *nothing)
{
    pause();
    return nothing;
}

int main(int argc, char **argv)
{
    long rounds = argc > 1 ? strtol(argv[1], NULL, 10) : -1;
    pthread_t thread;

    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY); /* or Yama may keep a user from looking */
    pthread_create(&thread, NULL, endless_wait, NULL);
    while (rounds--) {
        long_wait();
        short_wait();
    }
    return 0;
}
