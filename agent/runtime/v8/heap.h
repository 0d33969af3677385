/* Reading V8's objects. The collector moves them, so each hop checks what it has come to. */
#pragma once

#include "agent/runtime/runtime.h"

/* Offsets that V8 does not publish, or not in every version. */
struct v8_layout {
    unsigned major, minor;
    uint8_t function_shared;
    uint8_t shared_name, shared_script, shared_number;
    uint8_t scope_locals, scope_start; /* the second is 0 where it comes after the locals */
    uint8_t bytecode_positions, bytecode_start;
    uint16_t bytecode_sizes; /* the size of that table */

    /* Instructions follow a header. In V8 10 that is the Code itself, and later it leads to it. */
    uint8_t header_size;
    uint8_t code_deopt, code_positions, code_flags, code_size, code_start;
    uint8_t deopt_literals, deopt_shared, deopt_inlinings; /* elements of that array */

    /* A page leads to its Heap, from V8 12 through its metadata. */
    uint8_t page_metadata, page_heap;
    uint16_t heap_collections; /* ms_count_, which Heap::MarkCompact() raises */
};

enum v8_type {
    V8_FUNCTION,
    V8_SHARED,
    V8_SCRIPT,
    V8_SCOPE,
    V8_BYTECODE,
    V8_CODE,
    V8_INTERPRETER_DATA,
    V8_INSTRUCTIONS,
    V8_TYPES
};

/* The tables of the cache. */
enum {
    V8_MAPS,
    V8_HEAPS,
    V8_SCRIPTS,
    V8_FUNCTIONS,
    V8_BYTECODES,
    V8_CODES,
    V8_SITES,
    V8_BUILTINS,
    V8_NOT_CODE
};

#define BYTECODE_SIZES_LIMIT 768

/* The state of a runtime_process. */
struct v8 {
    const struct v8_layout *layout;
    uint16_t types[V8_TYPES];
    uint32_t baseline_kind; /* optimized kinds follow it */
    uint64_t header_map;    /* of instructions, once some have been found */
    uint8_t bytecode_sizes[BYTECODE_SIZES_LIMIT];
};

static inline struct v8 *v8_of(struct runtime_process *process)
{
    return process->state;
}

#define ARRAY_DATA 16

/* A pointer ends in 01, and a small integer is in the high half of its word. */
static inline bool v8_is_object(uint64_t word)
{
    return word % 8 == 1;
}

static inline int32_t v8_integer(uint64_t word)
{
    return (int32_t)(word >> 32);
}

/* These give 0, false or a failed cursor where there is no such object. */
uint64_t v8_field(struct runtime_process *process, uint64_t object, uint64_t offset);
bool v8_map_is(struct runtime_process *process, uint64_t map, enum v8_type type);
bool v8_is(struct runtime_process *process, uint64_t object, enum v8_type type);
/* A hash of an object's first bytes, at most 64: a quick way to see that it has not changed. */
uint64_t v8_hash(struct runtime_process *process, uint64_t object, size_t size);
/* An element of an array. A weak pointer is given as a plain one. */
uint64_t v8_element(struct runtime_process *process, uint64_t array, uint64_t index);
/* The contents of an array of bytes. They last as long as the cache. */
struct cursor v8_keep_bytes(struct runtime_process *process, uint64_t array);

struct v8_characters {
    uint64_t address;
    uint32_t length, width;
};

/* False unless it is a string in one piece. */
bool v8_find_characters(struct runtime_process *process, uint64_t string,
                        struct v8_characters *found);
/* A long one is cut. */
bool v8_append_string(struct runtime_process *process, uint64_t string, struct buffer *text);
