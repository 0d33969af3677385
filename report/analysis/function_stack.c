#include "report/analysis/function_stack.h"

#include "common/intern.h"

struct function_stacks function_stacks_of(const struct profile *profile)
{
    struct function_stacks stacks = {.numbers = allocate(profile->stacks.count, sizeof(uint32_t))};
    AUTO_FREE bool *is_reached = allocate(profile->stacks.count, sizeof(*is_reached));
    AUTO(intern) struct intern seen = {0};

    ARRAY_EACH (sample, &profile->samples)
        is_reached[sample->stack] = true;
    for (size_t stack = profile->stacks.count - 1; stack >= STACK_FIRST; stack--)
        is_reached[profile->stacks.items[stack].caller] |= is_reached[stack];

    for (uint32_t root = 0; root < STACK_FIRST; root++) {
        stacks.numbers[root] = root;
        ARRAY_PUSH(&stacks.list, (struct function_stack){.origin = root});
    }
    for (uint32_t stack = STACK_FIRST; stack < profile->stacks.count; stack++) {
        if (!is_reached[stack])
            continue;

        uint32_t key[] = {profile_frame_of(profile, stack)->function,
                          stacks.numbers[profile->stacks.items[stack].caller]};
        bool is_new;

        stacks.numbers[stack] = STACK_FIRST + intern_add(&seen, key, sizeof(key), &is_new);
        if (is_new)
            ARRAY_PUSH(&stacks.list, (struct function_stack){key[0], key[1], stack});
    }
    return stacks;
}

void function_stacks_release(struct function_stacks *stacks)
{
    ARRAY_RELEASE(&stacks->list);
    free(TAKE(stacks->numbers));
}
