/*
 * Each thread has a state, in its interpreter's list, that leads to its innermost frame. A frame
 * has its code object, its position in the bytecode and its caller.
 *
 * Where a call of the interpreter's C function began is told by: 3.8 and 3.9, nothing, but each
 * frame has its own call; 3.10 and 3.11, a chain of "cframes" on the C stack; and from 3.12, a
 * dummy frame that lies there.
 */
#pragma once

#include "agent/runtime/capture.h"

#define CPYTHON_OWNED_BY_C 3
#define CPYTHON_LENGTH 16
#define CPYTHON_BYTES_DATA 32
#define CPYTHON_TEXT_STATE 32
#define CPYTHON_TEXT_IS_ASCII 0x40

enum {
    CPYTHON_START,
    CPYTHON_FIND_THREAD,
    CPYTHON_WALK
};

/* A string, or a bytes object. Few of them have a hash yet. */
CAPTURE_INLINE __u64 cpython_mix_end(struct capture_state *state, __u64 sum, __u64 object,
                                     __u32 start)
{
    return capture_mix_end(state, sum, object + start, capture_word(object + CPYTHON_LENGTH));
}

/* Text that is not ASCII has more of a header. */
CAPTURE_INLINE __u64 cpython_mix_text(struct capture_state *state, __u64 sum, __u64 text)
{
    __u32 start = state->settings.cpython.offsets.text_characters;

    return cpython_mix_end(
        state, sum, text,
        capture_word(text + CPYTHON_TEXT_STATE) & CPYTHON_TEXT_IS_ASCII ? start : start + 24);
}

/* From 3.12 each code object has a number. Before, a new one may reuse every address of an old. */
CAPTURE_INLINE __u32 cpython_cookie(struct capture_state *state, __u64 code)
{
    const struct cpython_offsets *at = &state->settings.cpython.offsets;

    if (!capture_window(state, code, at->code_size))
        return 0;

    __u64 name = capture_field(state, at->code_qualified_name ?: at->code_name);
    __u64 file = capture_field(state, at->code_file), lines = capture_field(state, at->code_lines);
    __u64 sum =
        capture_mix(capture_mix(name, file), (__u32)capture_field(state, at->code_first_line));

    if (at->code_version)
        return (__u32)capture_mix(sum, (__u32)capture_field(state, at->code_version)) | 1;
    sum = cpython_mix_text(state, sum, name);
    sum = cpython_mix_text(state, sum, file);
    return (__u32)cpython_mix_end(state, sum, lines, CPYTHON_BYTES_DATA) | 1;
}

CAPTURE_INLINE int cpython_begin_walk(struct capture_state *state, struct capture *capture)
{
    const struct cpython_settings *python = &state->settings.cpython;
    const struct cpython_offsets *at = &python->offsets;

    if (!capture_is_of_thread(state, capture_word(state->thread + at->thread_id)))
        return 0;
    state->cpython.globals = 0;
    state->cpython.c_frame =
        at->thread_cframe ? capture_word(state->thread + at->thread_cframe) : 0;
    state->frame = capture_word(at->thread_frame ? state->thread + at->thread_frame
                                                 : state->cpython.c_frame + at->cframe_frame);
    if (!state->frame)
        return 0;
    if (python->collecting && (__u32)capture_word(python->collecting) &&
        capture_word(python->gil_holder) == state->thread)
        capture->flags |= CAPTURE_IS_COLLECTING;
    state->phase = CPYTHON_WALK;
    return 1;
}

CAPTURE_INLINE int cpython_find_thread(struct capture_state *state, struct capture *capture)
{
    const struct cpython_settings *python = &state->settings.cpython;

    if (state->thread && cpython_begin_walk(state, capture))
        return 1;
    if (state->phase == CPYTHON_START) {
        state->phase = CPYTHON_FIND_THREAD;
        state->cpython.interpreter = capture_word(python->interpreters);
    } else if (state->thread) {
        state->thread = capture_word(state->thread + python->offsets.thread_next);
        return 1;
    } else {
        state->cpython.interpreter =
            capture_word(state->cpython.interpreter + python->offsets.interpreter_next);
    }
    state->thread =
        state->cpython.interpreter
            ? capture_word(state->cpython.interpreter + python->offsets.interpreter_threads)
            : 0;
    return state->cpython.interpreter != 0;
}

CAPTURE_INLINE int cpython_add_frame(struct capture_state *state, struct capture *capture)
{
    const struct cpython_offsets *at = &state->settings.cpython.offsets;
    __u64 code = capture_field(state, at->frame_code) & ~(__u64)3; /* 3.14 tags it */
    __u64 globals = at->frame_globals ? capture_field(state, at->frame_globals) : 0;
    __u64 position = capture_field(state, at->frame_position);
    int is_entry =
        !at->frame_owner && (!at->frame_is_entry || (__u8)capture_field(state, at->frame_is_entry));

    if (at->code_bytecode)
        position -= code + at->code_bytecode;
    if (globals != state->cpython.globals)
        capture_add(capture, state->cpython.globals = globals, RECORD_CONTEXT(0), 0);
    if (!capture_add(capture, code, (__s32)position < 0 ? 0 : position,
                     cpython_cookie(state, code)))
        return 0;
    if (!is_entry)
        return 1;
    capture_add(capture, state->cpython.c_frame, RECORD_MARKER, 0);
    if (state->cpython.c_frame)
        state->cpython.c_frame = capture_word(state->cpython.c_frame + at->cframe_previous);
    return 1;
}

CAPTURE_INLINE int cpython_capture_step(struct capture_state *state, struct capture *capture)
{
    const struct cpython_offsets *at = &state->settings.cpython.offsets;
    __u64 frame = state->frame;

    if (state->phase != CPYTHON_WALK)
        return cpython_find_thread(state, capture);
    if (!frame)
        capture->flags |= CAPTURE_IS_WHOLE;
    if (!frame || !capture_window(state, frame, at->frame_size))
        return 0;
    state->frame = capture_field(state, at->frame_previous);
    if (at->frame_owner && (__u8)capture_field(state, at->frame_owner) >= CPYTHON_OWNED_BY_C)
        return capture_add(capture, frame, RECORD_MARKER, 0);
    return cpython_add_frame(state, capture);
}
