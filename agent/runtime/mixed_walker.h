/* The inside of a mixed_walker, for mixed_stack.c and heap_frames.c. */
#pragma once

#include "agent/runtime/mixed_stack.h"
#include "proto/segment.h"

#define ROLE_CACHE_BITS 13

struct role_slot {
    uint64_t address;
    uint32_t serial, role;
};

/* A frame from a capture, and the native frame that it ran in. */
struct heap_frame {
    uint32_t source;
    size_t call; /* of the interpreter, counted from the innermost */
    size_t place;
};

struct mixed_walker {
    struct process_runtimes *owner;
    const struct mixed_sample *sample;

    /* From the unwinder, with those of runtimes that step. */
    struct frame walked[STACK_DEPTH_LIMIT];
    uint64_t stack_pointers[STACK_DEPTH_LIMIT];
    struct unwound unwound;

    struct frame compiled; /* what stands for the JIT's code, in a runtime that has captures */
    struct capture capture;
    struct found_runtime *captured_by;
    struct heap_frame heap_frames[CAPTURE_RECORD_LIMIT];
    size_t heap_count;
    uint16_t calls[STACK_DEPTH_LIMIT]; /* the places of the interpreter's, if they are counted */

    struct role_slot roles[1 << ROLE_CACHE_BITS];
};

enum native_role mixed_walker_role(struct mixed_walker *walker, struct frame frame);
/* Names the frames of the sample's capture, if it has one of this runtime, and gives each its
 * place. */
void heap_frames_add(struct mixed_walker *walker, struct found_runtime *found);
