/*
 * The engine has one chain of frames. Each has its function, the opcode that it is at, and its
 * caller; a flag marks those for which the interpreter was called anew.
 *
 * Without opcache a function is freed with its request, and a closure's sooner. So the line is read
 * at the sample, and the records are of strings: a function's name, with its class's and its
 * file's as the context.
 */
#pragma once

#include "agent/runtime/capture.h"
#include "agent/runtime/php/layout.h"

enum {
    PHP_START,
    PHP_WALK
};

/*
 * Of what a string holds, wherever it lies. PHP's hash alone is too weak: "as" and "c1" have the
 * same, and the "file" of eval may have none. So every byte that a name can show is mixed in.
 */
CAPTURE_INLINE __u64 php_cookie(struct capture_state *state, __u64 string)
{
    if (!capture_window(state, string, PHP_STRING_TEXT))
        return 0;

    __u64 sum = capture_mix(0, capture_field(state, PHP_STRING_HASH));
    __u64 length = capture_field(state, PHP_STRING_LENGTH), text = string + PHP_STRING_TEXT;

    for (__u64 end = CAPTURE_TEXT_SIZE; end <= PHP_TEXT_LIMIT && end < length;
         end += CAPTURE_TEXT_SIZE) {
        capture_window(state, text + end - CAPTURE_TEXT_SIZE, CAPTURE_TEXT_SIZE);
        sum = capture_mix_window(state, sum);
    }
    return capture_mix(capture_mix_end(state, sum, text, length), 0) | 1;
}

/* The bits that an address leaves free hold more of the cookie. */
CAPTURE_INLINE int php_add_string(struct capture_state *state, struct capture *capture,
                                  __u64 string, __u32 position)
{
    __u64 cookie = string ? php_cookie(state, string) : 0;

    return capture_add(capture, string | (cookie & ~PHP_ADDRESS_MASK), position, cookie);
}

/* The interpreter stores its place only before a call, so the innermost is best had from its
 * register. */
CAPTURE_INLINE __u32 php_line(struct capture_state *state, __u64 stored)
{
    const struct php_offsets *at = &state->settings.php.offsets;
    __u64 first = capture_field(state, at->function_opcodes);
    __u64 size = (__u32)capture_field(state, at->function_opcode_count) * PHP_OPCODE_SIZE;
    __u64 opcode = state->opcode_register;

    if (opcode - first >= size || (opcode - first) % PHP_OPCODE_SIZE)
        opcode = stored;
    return opcode - first < size ? capture_word(opcode + PHP_OPCODE_LINE) & PHP_LINE_MASK : 0;
}

CAPTURE_INLINE int php_add_frame(struct capture_state *state, struct capture *capture,
                                 __u64 function, __u64 opcode, int is_top)
{
    const struct php_offsets *at = &state->settings.php.offsets;

    if (!capture_window(state, function, PHP_FUNCTION_SCOPE + 8))
        return 0;

    int is_builtin = (__u8)capture_field(state, 0) == PHP_BUILTIN_FUNCTION;
    __u64 name = capture_field(state, PHP_FUNCTION_NAME);
    __u64 scope = name ? capture_field(state, PHP_FUNCTION_SCOPE) : 0, file = 0;
    __u32 line = 0;

    /* A fiber's first frame is of this kind. What lies beyond it is on another stack. */
    if (is_builtin && !name) {
        state->frame = capture->count ? 0 : state->frame;
        return 1;
    }
    if (!is_builtin) {
        if (!capture_window(state, function, at->function_file + 8))
            return 0;
        file = capture_field(state, at->function_file);
        line = php_line(state, opcode);
    }
    state->opcode_register = 0;
    if (scope != state->php.scope)
        php_add_string(state, capture, scope ? capture_word(scope + PHP_CLASS_NAME) : 0,
                       RECORD_CONTEXT(PHP_CONTEXT_CLASS));
    if (file != state->php.file)
        php_add_string(state, capture, file, RECORD_CONTEXT(PHP_CONTEXT_FILE));
    state->php.scope = scope;
    state->php.file = file;
    return php_add_string(state, capture, name, line) &&
           (is_builtin || !is_top || capture_add(capture, 0, RECORD_MARKER, 0));
}

CAPTURE_INLINE int php_capture_step(struct capture_state *state, struct capture *capture)
{
    if (state->phase == PHP_START) {
        state->phase = PHP_WALK;
        state->frame = capture_word(state->settings.php.current_frame);
        state->php.scope = state->php.file = 0;
        capture->flags |= CAPTURE_IS_GLOBAL;
    }
    if (!state->frame)
        capture->flags |= CAPTURE_IS_WHOLE;
    if (!state->frame || !capture_window(state, state->frame, PHP_FRAME_PREVIOUS + 8))
        return 0;

    __u64 function = capture_field(state, PHP_FRAME_FUNCTION);

    state->frame = capture_field(state, PHP_FRAME_PREVIOUS);
    return !function || php_add_frame(state, capture, function, capture_field(state, 0),
                                      capture_field(state, PHP_FRAME_FLAGS) & PHP_CALL_IS_TOP);
}
