/*
 * What the steps of a capture are made of. Each is written once, for BPF and for user space.
 * Whoever includes this first defines capture_read(), which reads `size` bytes of the target, and
 * says whether it could.
 */
#pragma once

#include "agent/runtime/capture_abi.h"

#define CAPTURE_STEP_LIMIT 2048
#define CAPTURE_TEXT_WORDS 4
#define CAPTURE_TEXT_SIZE (CAPTURE_TEXT_WORDS * sizeof(__u64))
#define THREAD_BLOCK_REACH 4096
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

CAPTURE_INLINE __u64 capture_mix(__u64 sum, __u64 word)
{
    sum = (sum ^ word) * 0x9e3779b97f4a7c15U;
    return sum ^ sum >> 32;
}

CAPTURE_INLINE __u64 capture_mix_window(const struct capture_state *state, __u64 sum)
{
    for (int i = 0; i < CAPTURE_TEXT_WORDS; i++)
        sum = capture_mix(sum, state->window[i]);
    return sum;
}

/* Mixes in the length and the last bytes of a text. It uses the window. */
CAPTURE_INLINE __u64 capture_mix_end(struct capture_state *state, __u64 sum, __u64 text,
                                     __u64 length)
{
    __u64 size = length < CAPTURE_TEXT_SIZE ? length : CAPTURE_TEXT_SIZE;

    for (int i = 0; i < CAPTURE_TEXT_WORDS; i++)
        state->window[i] = 0;
    capture_window(state, text + length - size, size);
    return capture_mix(capture_mix_window(state, sum), length);
}

/* Every C library keeps what pthread_self() gives at or just below the thread pointer. */
CAPTURE_INLINE int capture_is_of_thread(const struct capture_state *state, __u64 pthread)
{
    return state->thread_pointer - pthread <= THREAD_BLOCK_REACH;
}
