/* Steps that no table vouches for. Each must end just after a call that may have led here. */
#pragma once

#include "agent/unwind/walk.h"

/* For a function that has no table, or a wrong one. */
bool heuristic_find_caller(struct walk *walk, bool has_table);
/* The step that the instructions of one with no table give, which is not taken. */
bool heuristic_try_instructions(struct walk *walk, struct step *step);
/* For one whose table counts from a stack pointer that an earlier guess could not supply. */
bool heuristic_step_by_table(struct walk *walk, struct rule rule);
/* Whether a function that has no table may be taken to keep a frame pointer. */
bool heuristic_has_frame_record(struct walk *walk);
