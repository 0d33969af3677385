/* What CPUID and the kernel claim about the PMU. Only a trial shows that it is true. */
#pragma once

#include "probe/platform/platform.h"

enum advertisement {
    ADVERTISEMENT_UNKNOWN,
    ADVERTISEMENT_NO_PMU,
    ADVERTISEMENT_PMU,
};

struct advertised {
    enum advertisement advertisement;
    int counters; /* general ones, as CPUID gives them even if no event can use them; or -1 */
    bool precise_events, branch_records;
    char summary[192]; /* "CPUID advertises no counters" */
};

void advertised_read(const struct facts *facts, const struct platform *platform,
                     struct advertised *advertised);
