/* The code that can run in the frame of one call: its target, and what that jumps to. */
#pragma once

#include "agent/symbols/module.h"

enum reach_exit {
    REACHES_OTHER_FILE = 1,
    REACHES_ANYWHERE = 2, /* through a pointer, or by ways that were too many to follow */
};

/* Two spans, since compilers put a function's cold part far away. They count from some origin. */
struct reach {
    struct {
        int32_t start, end;
    } spans[2];
};

/* `function` is in a file that can be read. Returns the ways out, as bits of enum reach_exit. */
uint8_t reach_trace(struct frame function, uint64_t origin, struct reach *reach);

static inline bool reach_holds(const struct reach *reach, int64_t distance)
{
    return (distance >= reach->spans[0].start && distance < reach->spans[0].end) ||
           (distance >= reach->spans[1].start && distance < reach->spans[1].end);
}
