/* Where each minor version of CPython keeps what is read of it. Patch releases do not move these.
 */
#pragma once

#include "agent/runtime/capture_abi.h"
#include "common/base.h"

/* These do move, so from 3.13 the runtime publishes them, and the table says where. */
struct cpython_moving_offsets {
    uint16_t interpreters, interpreter_next, interpreter_threads;
    uint16_t thread_next, thread_id, thread_frame;
    uint16_t collector, collector_is_running, gil_holder;
};

struct cpython_layout {
    uint8_t minor;
    struct cpython_offsets offsets;
    struct cpython_moving_offsets moving;
    bool is_published;
    uint16_t collector_first_generation; /* a pointer to within itself, to check the rest by */
    uint16_t wide_text_characters;
    uint16_t function_code, function_qualified_name, function_attributes; /* up to 3.10 */
};

/* It ends with a minor version of 0. */
extern const struct cpython_layout cpython_layouts[];
