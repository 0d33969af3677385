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

int64_t clock_offsets_pause(struct clock_offsets before, struct clock_offsets now)
{
    return before.hardware && now.hardware ? now.hardware - before.hardware : 0;
}

int64_t clock_offsets_update(struct clock_offsets *known, struct clock_offsets now)
{
    int64_t jump = MAX(llabs(clock_offsets_pause(*known, now)), llabs(now.wall - known->wall));

    /* Where this reading was too slow, the next one still shows the jump. */
    *known = (struct clock_offsets){now.hardware ?: known->hardware, now.wall};
    return jump >= SHORTEST_PAUSE ? jump : 0;
}
