/* take_counters: holds every counter of the first CPU until it is killed, so that others get none.
 */
#include <err.h>
#include <linux/perf_event.h>
#include <sys/syscall.h>
#include <unistd.h>

#define MORE_THAN_ANY_PMU_HAS 40

int main(void)
{
    struct perf_event_attr cycles = {.size = sizeof(cycles), .pinned = 1};

    for (int taken = 0; taken < MORE_THAN_ANY_PMU_HAS; taken++)
        if (syscall(SYS_perf_event_open, &cycles, -1, 0, -1, 0) < 0)
            err(1, "cannot open cycles");
    return pause();
}
