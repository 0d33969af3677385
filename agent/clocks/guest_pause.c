#include "agent/clocks/guest_pause.h"

#include "common/file.h"

struct clock_offsets clock_offsets_read(void)
{
    int64_t before = clock_monotonic();
    int64_t hardware = file_read_number(0, "/sys/class/rtc/rtc0/since_epoch");
    int64_t wall = clock_wall(), after = clock_monotonic();

    if (after - before > SHORTEST_PAUSE / 4 || hardware >= INT64_MAX / SECOND)
        hardware = 0; /* a slow reading says little */
    return (struct clock_offsets){hardware > 0 ? hardware * SECOND - after : 0, wall - after};
}

int64_t clock_offsets_jump(struct clock_offsets before, struct clock_offsets after)
{
    int64_t hardware = before.hardware && after.hardware ? after.hardware - before.hardware : 0;
    int64_t jump = MAX(llabs(hardware), llabs(after.wall - before.wall));

    return jump >= SHORTEST_PAUSE ? jump : 0;
}
