/* The DWARF expressions that unwind tables use for PLTs, realigned stacks and assembly. */
#pragma once

#include "agent/unwind/frame_state.h"
#include "common/cursor.h"

/* `first`, unless NULL, is on the expression's stack at the start. */
bool expression_evaluate(struct cursor code, struct frame_state *state, const uint64_t *first,
                         uint64_t *result);
