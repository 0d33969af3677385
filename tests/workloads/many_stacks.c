/* many_stacks CPU_SECONDS: six functions call each other at random, in 46,656 different stacks. */
#include "spin.h"

#include <stdlib.h>

#define FUNCTIONS 6
#define DEPTH 6

typedef void step(uint64_t path, int depth);

static step *steps[FUNCTIONS];

/* The rounds differ, so that the compiler cannot fold the functions into one. */
#define DEFINE_STEP(name, rounds)                                 \
    static NOINLINE void name(uint64_t path, int depth)           \
    {                                                             \
        if (depth == DEPTH)                                       \
            spin(rounds);                                         \
        else                                                      \
            steps[path % FUNCTIONS](path / FUNCTIONS, depth + 1); \
    }

DEFINE_STEP(one, 10001)
DEFINE_STEP(two, 10002)
DEFINE_STEP(three, 10003)
DEFINE_STEP(four, 10004)
DEFINE_STEP(five, 10005)
DEFINE_STEP(six, 10006)

static step *steps[FUNCTIONS] = {one, two, three, four, five, six};

int main(int argc, char **argv)
{
    double limit = argc > 1 ? strtod(argv[1], NULL) : 1;

    while (cpu_seconds() < limit)
        for (int i = 0; i < 100; i++)
            one(random(), 0);
    return 0;
}
