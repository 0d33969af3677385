/* The runtimes that keep their frames on the heap. capture.h says what must come before this. */
#pragma once

#include "agent/runtime/cpython/capture.h"
#include "agent/runtime/php/capture.h"
#include "agent/runtime/ruby/capture.h"

/* Returns whether there is more to do. */
CAPTURE_INLINE int capture_step(struct capture_state *state, struct capture *capture)
{
    switch (state->settings.kind) {
    case CAPTURE_CPYTHON:
        return cpython_capture_step(state, capture);
    case CAPTURE_PHP:
        return php_capture_step(state, capture);
    case CAPTURE_RUBY:
        return ruby_capture_step(state, capture);
    default:
        return 0;
    }
}

/* What tells the object that a record names from another at its address. */
CAPTURE_INLINE __u64 capture_cookie(struct capture_state *state, __u64 object)
{
    switch (state->settings.kind) {
    case CAPTURE_CPYTHON:
        return cpython_cookie(state, object);
    case CAPTURE_PHP:
        return php_cookie(state, object);
    default:
        return ruby_cookie(state, object);
    }
}
