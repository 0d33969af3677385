/* faults N: takes N page faults in fault_often(), and a third as many in fault_seldom(). */
#include "spin.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static inline __attribute__((always_inline)) void fault(volatile char *page, int times)
{
    while (times--) {
        *page = 1;
        madvise((char *)page, getpagesize(), MADV_DONTNEED);
    }
}

static NOINLINE void fault_often(char *page)
{
    fault(page, 75);
}

static NOINLINE void fault_seldom(char *page)
{
    fault(page, 25);
}

int main(int argc, char **argv)
{
    char *page = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    for (long left = argc > 1 ? strtol(argv[1], NULL, 10) : 0; left > 0; left -= 75) {
        fault_often(page);
        fault_seldom(page);
    }
    return 0;
}
