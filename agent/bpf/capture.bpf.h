/* Lists the frames that an interpreter has on its heap, as the first section of a payload. */
#pragma once

#include "agent/bpf/sample_filter.bpf.h"

#define capture_read(into, size, address) (bpf_probe_read_user(into, size, (void *)(address)) == 0)

#include "agent/runtime/capture/dispatch.h"

#include <linux/bpf_perf_event.h>

#define STEPS_IN_A_ROUND 32

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, 1);
    __uint(key_size, sizeof(__u32));
    __uint(value_size, sizeof(struct capture_state));
} capture_in_hand SEC(".maps");

/*
 * By task: the runtime's state of that thread at the last sample, which saves a search. Each object
 * has its own, since an update takes a lock, and a PMU's interrupt may come while another holds it.
 */
struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __uint(max_entries, 1024);
    __uint(key_size, sizeof(__u64));
    __uint(value_size, sizeof(__u64));
} known_threads SEC(".maps");

static __always_inline struct capture *capture_in(struct payload_builder payload)
{
    return (struct capture *)(payload.bytes + sizeof(struct section_header));
}

/* The verifier checks a global function once, however often it is called. So both of these are. */
__attribute__((noinline)) int take_step(void)
{
    struct capture_state *state = bpf_map_lookup_elem(&capture_in_hand, &(__u32){0});
    struct payload_builder payload = payload_begin();

    return settings.thread_pointer_offset && state && payload.bytes &&
           capture_step(state, capture_in(payload));
}

__attribute__((noinline)) int take_round(void)
{
    if (!settings.thread_pointer_offset)
        return 0;
#pragma nounroll
    for (int step = 0; step < STEPS_IN_A_ROUND; step++)
        if (!take_step())
            return 0;
    return 1;
}

/* At a sample, which can come in the middle of a line. */
static __always_inline __u64 opcode_register_of(const struct bpf_perf_event_data *context)
{
#ifdef PSR_MODE_EL0t /* arm64 */
    return context->regs.regs[28];
#else
    return context->regs.r15;
#endif
}

static __always_inline struct payload_builder payload_begin_with_capture(__u64 opcode_register)
{
    struct payload_builder payload = payload_begin();

    if (!settings.thread_pointer_offset || !payload.bytes)
        return payload;

    __u64 task = bpf_get_current_task();
    __u32 owner = settings_owner();
    const struct capture_settings *found = bpf_map_lookup_elem(&runtimes, &owner);
    struct capture_state *state = found ? bpf_map_lookup_elem(&capture_in_hand, &(__u32){0}) : 0;

    if (!state)
        return payload;

    const __u64 *known = bpf_map_lookup_elem(&known_threads, &task);
    struct capture *capture = capture_in(payload);
    __u64 guess = known ? *known : 0;

    state->settings = *found;
    state->thread = guess;
    state->opcode_register = opcode_register;
    state->phase = capture->flags = capture->count = 0;
    bpf_probe_read_kernel(&state->thread_pointer, sizeof(state->thread_pointer),
                          (void *)(task + settings.thread_pointer_offset));
#pragma nounroll
    for (int round = 0; round < CAPTURE_STEP_LIMIT / STEPS_IN_A_ROUND && take_round(); round++)
        continue;

    __u64 count = capture->count;

    __asm__ volatile("" : "+r"(count)); /* as in capture_add() */
    if (!count || count > CAPTURE_RECORD_LIMIT)
        return payload;
    if (state->thread != guess)
        bpf_map_update_elem(&known_threads, &task, &state->thread, BPF_ANY);
    *(struct section_header *)payload.bytes =
        (struct section_header){SECTION_CAPTURE, CAPTURE_SIZE(count)};
    payload.size = sizeof(struct section_header) + CAPTURE_SIZE(count);
    return payload;
}
