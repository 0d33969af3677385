/*
 * hollow work|wait: works for ever, or waits half a second, below a large array of which it
 * touches only the ends. So the stack has pages that were never mapped.
 */
#include "spin.h"

#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

static NOINLINE void hollow(int works)
{
    volatile char unused[40 << 10];

    unused[0] = 0;
    while (works) /* NOLINT(bugprone-infinite-loop): it runs until it is killed */
        spin(1000000);
    usleep(500000);
    unused[1] = unused[0];
}

int main(int argc, char **argv)
{
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY); /* or Yama may keep a user from reading it */
    hollow(argc > 1 && strcmp(argv[1], "work") == 0);
    return 0;
}
