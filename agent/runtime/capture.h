/*
 * One step of a capture, written once for BPF and for user space. Whoever includes this first
 * defines capture_read(), which reads `size` bytes of the target, and says whether it could.
 */
#pragma once

#include "agent/runtime/capture_abi.h"

#define CAPTURE_STEP_LIMIT 2048
#define CAPTURE_INLINE static inline __attribute__((always_inline))

CAPTURE_INLINE __u64 capture_word(__u64 address)
{
    __u64 word = 0;

    return capture_read(&word, sizeof(word), address) ? word : 0;
}

CAPTURE_INLINE int capture_window(struct capture_state *state, __u64 address, __u32 size)
{
    return capture_read(state->window, size % CAPTURE_WINDOW, address);
}

/* The window's bytes from `offset` to the end of that word. */
CAPTURE_INLINE __u64 capture_field(const struct capture_state *state, __u32 offset)
{
    return state->window[offset % CAPTURE_WINDOW / 8] >> offset % 8 * 8;
}

CAPTURE_INLINE int capture_add(struct capture *capture, __u64 object, __u32 position, __u32 cookie)
{
    __u64 count = capture->count;

    __asm__ volatile("" : "+r"(count)); /* or the verifier may not see the check apply */
    if (count >= CAPTURE_RECORD_LIMIT)
        return 0;
    capture->records[count] = (struct capture_record){object, position, cookie};
    capture->count = count + 1;
    return 1;
}

#include "agent/runtime/capture_cpython.h"

/* Returns whether there is more to do. */
CAPTURE_INLINE int capture_step(struct capture_state *state, struct capture *capture)
{
    return state->settings.kind == CAPTURE_CPYTHON && cpython_capture_step(state, capture);
}
