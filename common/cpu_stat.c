#include "common/cpu_stat.h"

#include "common/clock.h"

#include <stdlib.h>
#include <string.h>

uint64_t cpu_stat_throttled(const char *statistics)
{
    static const struct {
        const char *key;
        uint64_t unit;
    } forms[] = {{"\nthrottled_usec ", MICROSECOND}, {"\nthrottled_time ", 1}};

    TABLE_EACH (form, forms) {
        const char *line = strstr(statistics, form->key);

        if (line)
            return strtoull(line + strlen(form->key), NULL, 10) * form->unit;
    }
    return 0;
}
