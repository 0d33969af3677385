#include "agent/clocks/steal_check.h"

#include "common/clock.h"

#define CLOCK_STEP (10 * MILLISECOND)
#define LONGEST_UNREAD (10 * SECOND)

void steal_check_advance(struct steal_check *check, const cpu_table *now, int64_t time)
{
    for (size_t cpu = 0; cpu < now->count; cpu++) {
        if (cpu == check->clocks.count) {
            ARRAY_PUSH(&check->clocks, now->items[cpu]);
            ARRAY_PUSH(&check->unclaimed, 0);
        }
        if (check->clocks.items[cpu].busy && now->items[cpu].steal > check->clocks.items[cpu].steal)
            check->unclaimed.items[cpu] +=
                (int64_t)(now->items[cpu].steal - check->clocks.items[cpu].steal);
        check->clocks.items[cpu] = now->items[cpu];
    }
    check->read_at = time;
}

static void read_clocks(struct steal_check *check)
{
    AUTO(array) cpu_table now = {0};
    int64_t time = clock_monotonic();

    cpu_clocks_read(&now);
    steal_check_advance(check, &now, time);
}

void steal_check_refresh(struct steal_check *check)
{
    ARRAY_EACH (unclaimed, &check->unclaimed)
        *unclaimed = MIN(*unclaimed, *unclaimed / 2);
    if (!check->read_at || clock_monotonic() - check->read_at > LONGEST_UNREAD)
        read_clocks(check);
}

static bool has_room(const struct steal_check *check, uint32_t cpu, int64_t late)
{
    return late <= check->unclaimed.items[cpu] + CLOCK_STEP;
}

bool steal_check_confirms(struct steal_check *check, uint32_t cpu, int64_t time, int64_t late)
{
    if (cpu >= check->unclaimed.count)
        return true;
    if (!has_room(check, cpu, late) && check->read_at < time + CLOCK_STEP)
        read_clocks(check);
    if (!has_room(check, cpu, late))
        return false;
    check->unclaimed.items[cpu] -= late;
    return true;
}

void steal_check_release(struct steal_check *check)
{
    ARRAY_RELEASE(&check->clocks);
    ARRAY_RELEASE(&check->unclaimed);
}
