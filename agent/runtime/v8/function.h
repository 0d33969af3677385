/* From a SharedFunctionInfo, or its bytecode, to a name, a file and lines. */
#pragma once

#include "agent/runtime/v8/lifetime.h"

struct js_script {
    uint32_t file, first_line;
    uint32_t *line_ends;
    size_t line_count; /* 0 if its source cannot be read */
};

struct js_function {
    uint64_t identity; /* the numbers of its script and of itself in that, which a move keeps */
    uint32_t name, start;
    const struct js_script *script;
};

struct js_bytecode {
    const struct js_function *function;
    uint64_t shared, closure; /* the second is the last that was found to lead to it */
    uint64_t header;          /* a hash */
    struct cursor positions;
    struct js_lifetime lifetime;
    int64_t checked_at, closure_read_at;
};

/* 0 if it is no SharedFunctionInfo, or that of a builtin. */
uint64_t js_identity(struct runtime_process *process, uint64_t shared);
/* NULL likewise. */
const struct js_function *js_function_at(struct runtime_process *process, uint64_t shared);
/* The SharedFunctionInfo of a JSFunction that a frame had, if that can still be found; or 0. */
uint64_t js_shared_of(struct runtime_process *process, uint64_t closure);
/* What a frame ran, by its bytecode array and its JSFunction. NULL if there is no
 * telling. */
const struct js_bytecode *js_bytecode_at(struct runtime_process *process, uint64_t address,
                                         uint64_t closure, const struct runtime_step *step);

/* A place in the source, as V8 packs it. 0 is none. */
uint64_t js_position_at(struct cursor table, int64_t code_offset);
/* In which of an optimized function's inlined calls it lies, or -1. */
int32_t js_position_inlining(uint64_t position);
uint32_t js_source(struct runtime_process *process, const struct js_function *function,
                   uint64_t position);
