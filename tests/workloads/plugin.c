/* A library whose work() burns CPU in a function that is hidden, and named by -DNAME=. */
#include "spin.h"

#ifndef NAME
#define NAME inner
#endif

NOINLINE void before(void)
{
    spin(200000);
}

static NOINLINE void NAME(void)
{
    spin(200000);
    spin(200000);
}

void work(void)
{
    NAME();
}
