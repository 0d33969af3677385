/*
 * A sample of a very deep stack has its two ends. What lies between is read from the process, a
 * moment later, and counts only if it leads call by call from the one end into the other.
 */
#pragma once

#include "agent/unwind/walk.h"

#define GAP_WINDOW_SIZE (8 * KIB)
#define MAX_GAP_FRAMES 1024

struct stack_gap {
    uint8_t window[GAP_WINDOW_SIZE];
    struct frame frames[MAX_GAP_FRAMES]; /* those that the walk has passed, innermost first */
    uint64_t stack_pointers[MAX_GAP_FRAMES];
    size_t count;
};

/* Moves the walk on to the outer end, or else leaves it as it is. */
bool stack_gap_cross(struct stack_gap *gap, struct walk *walk);
