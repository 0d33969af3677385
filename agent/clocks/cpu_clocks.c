#include "agent/clocks/cpu_clocks.h"

#include "common/clock.h"
#include "common/file.h"
#include "common/text.h"

#include <ctype.h>
#include <string.h>
#include <unistd.h>

#define CPU_LIMIT 8192

/* The columns of a CPU's line in /proc/stat. */
enum {
    USER,
    NICE,
    SYSTEM,
    IDLE,
    IOWAIT,
    IRQ,
    SOFTIRQ,
    STEAL
};

void cpu_clocks_read(cpu_table *cpus)
{
    AUTO_FREE char *text = file_read_text(16 * MIB, "/proc/stat");
    uint64_t tick = SECOND / sysconf(_SC_CLK_TCK);

    for (char *rest = text, *line; (line = strsep(&rest, "\n")) && text_starts_with(line, "cpu");) {
        uint64_t columns[STEAL + 1];

        line += strlen("cpu");

        size_t cpu = isdigit(*line) ? strtoul(line, &line, 10) : CPU_LIMIT;

        if (cpu >= CPU_LIMIT)
            continue;
        TABLE_EACH (column, columns)
            *column = strtoull(line, &line, 10) * tick;
        while (cpus->count <= cpu)
            ARRAY_PUSH(cpus, (struct cpu_times){0});
        cpus->items[cpu] = (struct cpu_times){columns[USER] + columns[NICE] + columns[SYSTEM] +
                                                  columns[IRQ] + columns[SOFTIRQ],
                                              columns[STEAL]};
    }
}
