/* What would get more out of this machine. A remedy is a sentence, then any lines to paste. */
#pragma once

#include "probe/probe_result.h"

/* How to get a PMU on this platform, or that there is no way. */
void advise_on_pmu(const struct probe_result *result, struct buffer *remedy);

struct remedies {
    char items[8][768];
    size_t count;
};

/* All that apply, the most pressing first. Needs a thorough probe, or that of a capture. */
void advise(const struct probe_result *result, struct remedies *remedies);
