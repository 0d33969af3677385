/*
 * The last way to a caller: searching the stack for its return address. A frame is full of old
 * ones, so one counts only if its call could have come here, and the tables lead on from it, call
 * by call.
 */
#pragma once

#include "agent/unwind/walk.h"

#define SCAN_DISTANCE (16 * KIB)

/* A call that does not name its target is believed only within `distance` of the stack pointer. */
bool stack_scan_for_caller(struct walk *walk, size_t distance);
