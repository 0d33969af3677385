#include "host/collector/packed_segment.h"

#include "common/cursor.h"

/* A segment's tables only grow, so what was packed stays good, and only the rest is added. */
void packed_segment_pack(struct packed_segment *packed, struct segment *segment)
{
    for (; packed->frame_count < segment->frames.count; packed->frame_count++) {
        const struct segment_frame *frame = &segment->frames.items[packed->frame_count];

        buffer_append_uleb(&packed->frames, frame->module);
        buffer_append_uleb(&packed->frames, frame->name);
        buffer_append_uleb(&packed->frames, frame->address);
        buffer_append_uleb(&packed->frames, frame->depth);
        buffer_append_uleb(&packed->frames, frame->kind);
        buffer_append_uleb(&packed->frames, frame->file);
        buffer_append_uleb(&packed->frames, frame->line);
    }
    for (; packed->stack_count < segment->stacks.count; packed->stack_count++) {
        const struct segment_stack *stack = &segment->stacks.items[packed->stack_count];

        buffer_append_uleb(&packed->stacks, stack->frame);
        buffer_append_uleb(&packed->stacks, packed->stack_count - stack->caller);
    }
    ARRAY_RELEASE(&segment->frames);
    ARRAY_RELEASE(&segment->stacks);
}

static void restore_frames(const struct packed_segment *packed, struct segment *segment)
{
    struct cursor cursor = cursor_over(packed->frames.bytes, packed->frames.size);

    ARRAY_RESERVE(&segment->frames, packed->frame_count);
    while (segment->frames.count < packed->frame_count) {
        struct segment_frame *frame = &segment->frames.items[segment->frames.count++];

        frame->module = cursor_uleb(&cursor);
        frame->name = cursor_uleb(&cursor);
        frame->address = cursor_uleb(&cursor);
        frame->depth = cursor_uleb(&cursor);
        frame->kind = cursor_uleb(&cursor);
        frame->file = cursor_uleb(&cursor);
        frame->line = cursor_uleb(&cursor);
    }
}

static void restore_stacks(const struct packed_segment *packed, struct segment *segment)
{
    struct cursor cursor = cursor_over(packed->stacks.bytes, packed->stacks.size);
    struct segment_stack *stacks = ARRAY_RESERVE(&segment->stacks, packed->stack_count);

    for (size_t i = 0; i < packed->stack_count; i++) {
        stacks[i].frame = cursor_uleb(&cursor);
        stacks[i].caller = i - cursor_uleb(&cursor);
        stacks[i].depth = i < STACK_FIRST ? 0 : stacks[stacks[i].caller].depth + 1;
    }
    segment->stacks.count = packed->stack_count;
}

void packed_segment_unpack(struct packed_segment *packed, struct segment *segment,
                           const Virtprof__Batch *batch)
{
    if (batch->number == batch->segment_start) {
        packed_segment_release(packed);
    } else if (segment->stacks.count < packed->stack_count) {
        restore_frames(packed, segment);
        restore_stacks(packed, segment);
    }
}

size_t packed_segment_memory(const struct packed_segment *packed)
{
    return packed->frames.capacity + packed->stacks.capacity;
}

void packed_segment_release(struct packed_segment *packed)
{
    buffer_release(&packed->frames);
    buffer_release(&packed->stacks);
    *packed = (struct packed_segment){0};
}
