/*
 * Each thread is in its ractor's list, and has the context of the fiber that it runs. The context's
 * frames are an array, from the innermost to the end of its stack. A frame has an instruction
 * sequence, or "iseq", unless it is a C function's. Its environment, or for a block an outer one,
 * leads to its method. A flag marks the frames for which the interpreter was called anew.
 *
 * A record is of an iseq, with the method as its context.
 */
#pragma once

#include "agent/runtime/capture.h"
#include "agent/runtime/ruby/layout.h"

enum {
    RUBY_START,
    RUBY_FIND_THREAD,
    RUBY_WALK
};

/* A path may be an array, which only files have. */
CAPTURE_INLINE __u64 ruby_mix_text(struct capture_state *state, __u64 sum, __u64 string)
{
    sum = capture_mix(sum, string);
    if (!capture_window(state, string, 8 * RUBY_STRING_WORDS) ||
        (state->window[0] & RUBY_TYPE_MASK) != RUBY_TYPE_STRING)
        return sum;

    struct ruby_text text = ruby_text_of(&state->settings.ruby.offsets, string, state->window);

    return capture_mix_end(state, sum, text.address, text.size);
}

CAPTURE_INLINE __u32 ruby_cookie(struct capture_state *state, __u64 iseq)
{
    __u32 location = state->settings.ruby.offsets.body_location;
    __u64 body = capture_word(iseq + RUBY_ISEQ_BODY);

    if (!capture_window(state, body, location + RUBY_LOCATION_LABEL + 8))
        return 0;

    __u64 path = capture_field(state, location);
    __u64 label = capture_field(state, location + RUBY_LOCATION_LABEL);
    __u64 sum =
        capture_mix(capture_mix(body, state->window[0]), capture_field(state, RUBY_BODY_BYTECODE));

    return (__u32)ruby_mix_text(state, ruby_mix_text(state, sum, label), path) | 1;
}

CAPTURE_INLINE int ruby_begin_walk(struct capture_state *state, struct capture *capture)
{
    const struct ruby_settings *ruby = &state->settings.ruby;
    const struct ruby_offsets *at = &ruby->offsets;
    __u64 thread = state->thread;
    __u64 native = at->thread_native ? capture_word(thread + at->thread_native) : thread;

    if (!capture_is_of_thread(state, capture_word(native + at->thread_id)))
        return 0;

    __u64 context = capture_word(thread + at->thread_context);

    /* One that has ended may have left its native thread to another. */
    if (!capture_window(state, context, at->context_thread + 8) || !state->window[0] ||
        capture_field(state, at->context_thread) != thread)
        return 0;
    state->frame = capture_field(state, RUBY_CONTEXT_FRAME);
    state->ruby.end = state->window[0] + 8 * capture_field(state, RUBY_CONTEXT_STACK_WORDS);
    state->ruby.environment = 0;
    /* Up to 3.2 a thread has that stack in its first C frame, which no copy reaches across. */
    capture_add(capture, state->window[0], RECORD_ROOT, 0);
    if (ruby->collecting && capture_word(ruby->collecting) & RUBY_IS_COLLECTING &&
        capture_word(ruby->gvl_holder) == context)
        capture->flags |= CAPTURE_IS_COLLECTING;
    state->phase = RUBY_WALK;
    return 1;
}

/* The lists are circular, and a link's first word is the next. */
CAPTURE_INLINE int ruby_find_thread(struct capture_state *state, struct capture *capture)
{
    const struct ruby_settings *ruby = &state->settings.ruby;

    if (state->thread && ruby_begin_walk(state, capture))
        return 1;
    if (state->phase == RUBY_START) {
        state->phase = RUBY_FIND_THREAD;
        state->ruby.ractor = ruby->ractors;
        state->thread = 0;
    }
    if (!state->thread) {
        state->ruby.ractor = capture_word(state->ruby.ractor);
        if (!state->ruby.ractor || state->ruby.ractor == ruby->ractors)
            return 0;
    }

    __u64 head = state->ruby.ractor + ruby->ractor_threads;
    __u64 next = capture_word(state->thread ?: head);

    state->thread = next == head ? 0 : next;
    return 1;
}

/* The slot may hold a lexical scope instead, or the variables of a match with the method in them.
 */
CAPTURE_INLINE __u64 ruby_method_in(struct capture_state *state, __u64 slot)
{
    if (!slot || !capture_window(state, slot, RUBY_METHOD_DEFINITION + 8))
        return 0;
    if ((state->window[0] & RUBY_MEMO_MASK) == RUBY_MEMO_SVAR) {
        slot = capture_field(state, RUBY_SVAR_METHOD);
        if (!slot || !capture_window(state, slot, RUBY_METHOD_DEFINITION + 8))
            return 0;
    }
    return (state->window[0] & RUBY_MEMO_MASK) == RUBY_MEMO_METHOD ? slot : 0;
}

/* The window has the method. */
CAPTURE_INLINE int ruby_add_frame(struct capture_state *state, struct capture *capture,
                                  __u64 method)
{
    __u64 flags = state->ruby.flags, magic = flags & RUBY_MAGIC_MASK;
    __u64 iseq = magic == RUBY_MAGIC_C_FUNCTION ? 0 : state->ruby.iseq;
    __u32 serial = method ? capture_word(capture_field(state, RUBY_METHOD_DEFINITION) +
                                         state->settings.ruby.offsets.method_serial)
                          : 0;
    int is_method = !iseq || magic == RUBY_MAGIC_METHOD;
    int is_body = is_method || flags & RUBY_FRAME_IS_BLOCK_METHOD;

    capture_add(capture, method | (is_body ? RUBY_IS_METHODS_BODY : 0), RECORD_CONTEXT(0), serial);
    return capture_add(capture, iseq, iseq ? state->ruby.position / 8 & RUBY_POSITION_MASK : 0,
                       is_method ? RUBY_COOKIE_OF_METHOD : ruby_cookie(state, iseq)) &&
           (!(flags & RUBY_FRAME_IS_FINISH) || capture_add(capture, 0, RECORD_MARKER, 0));
}

CAPTURE_INLINE int ruby_read_frame(struct capture_state *state, struct capture *capture)
{
    if (state->frame >= state->ruby.end)
        capture->flags |= CAPTURE_IS_WHOLE;
    if (state->frame >= state->ruby.end ||
        !capture_window(state, state->frame, RUBY_FRAME_ENVIRONMENT + 8))
        return 0;
    state->frame += state->settings.ruby.offsets.frame_size;
    state->ruby.position = state->window[0];
    state->ruby.iseq = capture_field(state, RUBY_FRAME_ISEQ);
    state->ruby.environment = capture_field(state, RUBY_FRAME_ENVIRONMENT);
    state->ruby.flags = 0;
    return 1;
}

/* A step reads one environment. */
CAPTURE_INLINE int ruby_capture_step(struct capture_state *state, struct capture *capture)
{
    if (state->phase != RUBY_WALK)
        return ruby_find_thread(state, capture);
    if ((!state->ruby.environment && !ruby_read_frame(state, capture)) ||
        !capture_window(state, state->ruby.environment - 16, 24))
        return 0;

    __u64 parent = state->window[1] & ~(__u64)3, flags = state->window[2];

    state->ruby.environment = 0;
    state->ruby.flags = state->ruby.flags ?: flags;
    if ((state->ruby.flags & RUBY_MAGIC_MASK) == RUBY_MAGIC_DUMMY ||
        (state->ruby.flags & RUBY_MAGIC_MASK) == RUBY_MAGIC_C_BLOCK)
        return 1;

    __u64 method = ruby_method_in(state, state->window[0]);

    if (method || flags & RUBY_FRAME_HAS_NO_PARENT || !parent)
        return ruby_add_frame(state, capture, method);
    state->ruby.environment = parent;
    return 1;
}
