#include "host/collector/packed_segment.h"

#include "common/cursor.h"

/* A segment's tables only grow, so what is on the shelf stays good, and only the rest is added. */
void shelf_put_away(struct shelf *shelf, struct segment *segment)
{
    for (; shelf->frame_count < segment->frames.count; shelf->frame_count++) {
        const struct segment_frame *frame = &segment->frames.items[shelf->frame_count];

        buffer_append_uleb(&shelf->frames, frame->module);
        buffer_append_uleb(&shelf->frames, frame->name);
        buffer_append_uleb(&shelf->frames, frame->address);
        buffer_append_uleb(&shelf->frames, frame->depth);
    }
    for (; shelf->stack_count < segment->stacks.count; shelf->stack_count++) {
        const struct segment_stack *stack = &segment->stacks.items[shelf->stack_count];

        buffer_append_uleb(&shelf->stacks, stack->frame);
        buffer_append_uleb(&shelf->stacks, shelf->stack_count - stack->caller);
    }
    ARRAY_RELEASE(&segment->frames);
    ARRAY_RELEASE(&segment->stacks);
}

static void restore_frames(const struct shelf *shelf, struct segment *segment)
{
    struct cursor cursor = cursor_over(shelf->frames.bytes, shelf->frames.size);

    ARRAY_RESERVE(&segment->frames, shelf->frame_count);
    while (segment->frames.count < shelf->frame_count) {
        struct segment_frame *frame = &segment->frames.items[segment->frames.count++];

        frame->module = cursor_uleb(&cursor);
        frame->name = cursor_uleb(&cursor);
        frame->address = cursor_uleb(&cursor);
        frame->depth = cursor_uleb(&cursor);
    }
}

static void restore_stacks(const struct shelf *shelf, struct segment *segment)
{
    struct cursor cursor = cursor_over(shelf->stacks.bytes, shelf->stacks.size);
    struct segment_stack *stacks = ARRAY_RESERVE(&segment->stacks, shelf->stack_count);

    for (size_t i = 0; i < shelf->stack_count; i++) {
        stacks[i].frame = cursor_uleb(&cursor);
        stacks[i].caller = i - cursor_uleb(&cursor);
        stacks[i].depth = i < STACK_FIRST ? 0 : stacks[stacks[i].caller].depth + 1;
    }
    segment->stacks.count = shelf->stack_count;
}

void shelf_restore(struct shelf *shelf, struct segment *segment, const Virtprof__Batch *batch)
{
    if (batch->number == batch->segment_start) {
        shelf_release(shelf);
    } else if (segment->stacks.count < shelf->stack_count) {
        restore_frames(shelf, segment);
        restore_stacks(shelf, segment);
    }
}

size_t shelf_memory(const struct shelf *shelf)
{
    return shelf->frames.capacity + shelf->stacks.capacity;
}

void shelf_release(struct shelf *shelf)
{
    buffer_release(&shelf->frames);
    buffer_release(&shelf->stacks);
    *shelf = (struct shelf){0};
}
