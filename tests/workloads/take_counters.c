/*
 * take_counters [TURNS]: holds every counter of the first CPU until it is killed, so that others
 * get none. With an argument, it takes turns with them.
 */
#include <err.h>
#include <linux/perf_event.h>
#include <sys/syscall.h>
#include <unistd.h>

#define MORE_THAN_ANY_PMU_HAS 40
#define TWICE_AS_MANY 14 /* as the emulated one has */

int main(int count, __attribute__((unused)) char **words)
{
    struct perf_event_attr cycles = {.size = sizeof(cycles), .pinned = count == 1};

    for (int taken = 0; taken < (count == 1 ? MORE_THAN_ANY_PMU_HAS : TWICE_AS_MANY); taken++)
        if (syscall(SYS_perf_event_open, &cycles, -1, 0, -1, 0) < 0)
            err(1, "cannot open cycles");
    return pause();
}
