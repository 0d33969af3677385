/* The steps that only Go needs: between a thread's own stack and a goroutine's, and out of
 * preemption. */
#pragma once

#include "agent/unwind/walk.h"

static inline bool go_rule_switches_stacks(struct rule rule)
{
    return rule.kind == RULE_STACK_SWITCH || rule.kind == RULE_SYSTEM_STACK ||
           rule.kind == RULE_STACK_GROWTH;
}

/* Goes to the direct caller of a function that changes stacks. */
bool go_step_over_switch(struct walk *walk, struct rule rule);
/* Or else this goes by the frame pointer, which skips a caller unless the rule has a record. */
bool go_step_by_frame_pointer(struct walk *walk);
/* After that, the function that was skipped, if the call at the site names it. */
bool go_find_skipped_caller(struct walk *walk, struct frame *skipped);

bool go_step_over_callback(struct walk *walk, struct rule rule);
bool go_step_over_preemption(struct walk *walk, struct rule rule);
