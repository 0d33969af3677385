/* alternate: runs in `first` and `second` by turns, and changes over at each SIGUSR1. */
#include "spin.h"

#include <signal.h>

static volatile sig_atomic_t is_second;

static void change_over(int signal)
{
    (void)signal;
    is_second = !is_second;
}

static NOINLINE void first(void)
{
    while (!is_second)
        spin(1000);
}

static NOINLINE void second(void)
{
    while (is_second)
        spin(1000);
}

int main(void)
{
    signal(SIGUSR1, change_over);
    for (;;) {
        first();
        second();
    }
}
