/* Reading CPython's objects. Any of them may have been freed, and its memory used for another. */
#pragma once

#include "agent/runtime/cpython/layout.h"
#include "agent/runtime/runtime.h"

enum python_type {
    TYPE_CODE,
    TYPE_STR,
    TYPE_BYTES,
    TYPE_FUNCTION,
    TYPE_DICT,
    PYTHON_TYPES
};

/* The state of a runtime_process. */
struct cpython {
    const struct cpython_layout *layout;
    uint64_t types[PYTHON_TYPES]; /* those that have been met */
};

/* Whether it is of that type, and alive. */
bool python_is(struct runtime_process *process, uint64_t object, enum python_type type);
/* These replace the contents of the buffer. A long string is cut. */
bool python_read_text(struct runtime_process *process, uint64_t object, struct buffer *text);
struct cursor python_read_bytes(struct runtime_process *process, uint64_t object,
                                struct buffer *room);

/*
 * Up to 3.10 only a function knows its qualified name. This looks for the method of that code and
 * name in the classes of a module, and returns its qualified name, or 0.
 */
uint64_t python_find_method(struct runtime_process *process, uint64_t globals, uint64_t code,
                            uint64_t name);
