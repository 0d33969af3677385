/* Whether an event really counts here. That it opens proves little in a guest. */
#pragma once

#include "probe/event/hybrid.h"

enum event_verdict {
    EVENT_UNAVAILABLE,
    EVENT_UNPROVEN, /* a rare hardware event that stayed at zero: dead, or just not provoked */
    EVENT_COUNTS,
};

struct event_trial {
    enum event_verdict verdict;
    char reason[256]; /* unless it counts */
    int code;         /* the errno of a refusal, or 0 */
    bool is_narrowed; /* to user mode, because the kernel may not be counted */

    /* The counters that together follow a thread over every kind of core that has the event. */
    struct perf_event_attr attrs[CORE_KIND_LIMIT];
    size_t attr_count;
};

void event_try_counting(const struct event *event, struct event_trial *trial);
