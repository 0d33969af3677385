/*
 * Where a stack begins that the kernel did not make. A fiber's or a coroutine's first function has
 * no caller, and each library has its own idea of what to put in place of the return address.
 */
#pragma once

#include "agent/unwind/walk.h"

/* These are for a site that its rule, if it has one, does not lead out of. */
bool stack_surely_starts(struct walk *walk, struct rule rule);
/* If it does, that is a guess. */
bool stack_may_start(struct walk *walk, struct rule rule);

/* Whether the step to this site was made by a table that its function's instructions bear out. */
bool stack_has_sound_last_step(struct walk *walk);
