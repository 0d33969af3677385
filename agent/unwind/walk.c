#include "agent/unwind/walk.h"

#include "agent/unwind/signal_frame.h"
#include "agent/unwind/unwind.h"

static void read_side_stack(struct walk *walk, struct cursor section)
{
    struct stack_window *side = &walk->state.side;

    walk->goroutine.sp = cursor_u64(&section);
    walk->goroutine.ip = cursor_u64(&section);
    walk->goroutine.fp = cursor_u64(&section);
    walk->goroutine.link = cursor_u64(&section);
    side->start = cursor_u64(&section);
    side->size = cursor_left(&section);
    side->bytes = cursor_take(&section, side->size);
}

void walk_start(struct walk *walk, const struct snapshot *snapshot)
{
    const uint64_t *values = snapshot->registers.values;

    walk->state = (struct frame_state){
        .registers = snapshot->registers,
        .stack = snapshot->stack,
        .stack_start = values[REGISTER_SP],
        .stack_size = snapshot->stack_size,
        .red_zone = {snapshot->red_zone, values[REGISTER_SP] - RED_ZONE_SIZE,
                     snapshot->red_zone ? RED_ZONE_SIZE : 0},
    };
    read_side_stack(walk, cursor_over(snapshot->side_stack, snapshot->side_stack_size));
    walk->site = walk_site_of(walk, values[REGISTER_IP], false);
    walk->callee = (struct code_site){0};
    walk->has_guessed = false;
}

static bool take_registers(struct walk *walk, const struct registers *caller, bool is_return)
{
    struct code_site site = walk_site_of(walk, caller->values[REGISTER_IP], is_return);
    uint64_t lowest = walk->state.registers.values[REGISTER_SP] + walk->site.is_call;

    /* A signal handler may have a stack of its own. */
    if (frame_is_unmapped(site.frame) || (is_return && caller->values[REGISTER_SP] < lowest))
        return false;
    walk->state.registers = *caller;
    walk->callee = walk->site;
    walk->site = site;
    return true;
}

bool walk_step_over_signal(struct walk *walk)
{
    struct registers interrupted;

    return signal_frame_read(&walk->state, &interrupted) &&
           take_registers(walk, &interrupted, false);
}

bool walk_step_by_row(struct walk *walk)
{
    struct registers caller;
    struct cfi_row row;
    bool is_signal_frame;

    return rule_find_row(walk->site.frame, &row, &is_signal_frame) &&
           cfi_row_apply(&row, &walk->state, &caller) &&
           take_registers(walk, &caller, !is_signal_frame);
}
