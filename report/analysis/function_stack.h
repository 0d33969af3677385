/* The stacks of a profile's samples, with those that differ only in their addresses made one. */
#pragma once

#include "report/profile/profile.h"

struct function_stack {
    uint32_t function, caller;
    uint32_t origin; /* one of the profile's stacks that it stands for */
};

/* A local one can be declared AUTO(function_stacks). */
struct function_stacks {
    ARRAY(struct function_stack) list; /* numbered as in a profile, from STACK_FIRST */
    uint32_t *numbers;                 /* by the profile's stack */
};

struct function_stacks function_stacks_of(const struct profile *profile);
void function_stacks_release(struct function_stacks *stacks);
#define function_stacks_auto function_stacks_release
