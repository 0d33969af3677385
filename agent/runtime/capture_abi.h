/*
 * Frames that an interpreter keeps on its heap are gone a moment after the sample. So they are
 * listed at the sample, by a BPF program or on a stopped thread, and are named later.
 */
#pragma once

#include <linux/types.h>

#define CAPTURE_RECORD_LIMIT 1024
#define CAPTURE_WINDOW 256 /* the most that is read of one object */

/*
 * In place of a position. The frames before a marker ran in one call of the interpreter, whose C
 * frame holds the address `object`, unless that is 0. A context helps to name the frames after it.
 * A root is an address that, if it is on the C stack at all, is in the thread's first function.
 */
#define RECORD_MARKER 0xffffffffU
#define RECORD_CONTEXT(slot) (RECORD_MARKER - 1 - (slot))
#define CONTEXT_SLOTS 2
#define RECORD_ROOT RECORD_CONTEXT(CONTEXT_SLOTS)

struct capture_record {
    __u64 object;
    __u32 position;
    __u32 cookie; /* tells the object from another at the same address; 0 if it was not read */
};

#define CAPTURE_IS_WHOLE 1
#define CAPTURE_IS_COLLECTING 2 /* the thread is in the garbage collector */
#define CAPTURE_IS_GLOBAL 4     /* the process has one such stack, whichever thread was sampled */

/* Innermost first. Only `count` records are sent. */
struct capture {
    __u32 flags, count;
    struct capture_record records[CAPTURE_RECORD_LIMIT];
};

#define CAPTURE_SIZE(count) (2 * sizeof(__u32) + (count) * sizeof(struct capture_record))

/* Offsets. One that a version lacks is 0. */
struct cpython_offsets {
    __u16 interpreter_next, interpreter_threads;
    __u16 thread_next, thread_id, thread_frame, thread_cframe;
    __u16 cframe_previous, cframe_frame;
    __u16 frame_size, frame_previous, frame_code, frame_position, frame_globals;
    __u16 frame_is_entry, frame_owner;
    __u16 code_size, code_first_line, code_file, code_name, code_qualified_name, code_version;
    __u16 code_bytecode, code_lines, text_characters;
};

struct cpython_settings {
    __u64 interpreters;           /* where the head of their list is */
    __u64 collecting, gil_holder; /* likewise; or 0 */
    struct cpython_offsets offsets;
};

struct php_offsets {
    __u16 function_file, function_opcodes, function_opcode_count;
};

struct php_settings {
    __u64 current_frame; /* where the pointer to it is */
    struct php_offsets offsets;
};

struct ruby_offsets {
    __u16 thread_context, thread_native, thread_id, context_thread;
    __u16 frame_size, method_serial;
    __u16 body_location, string_embedded;
};

struct ruby_settings {
    __u64 ractors;                /* the head of their list */
    __s64 ractor_threads;         /* from a ractor's link to the head of its threads */
    __u64 collecting, gvl_holder; /* where the collector's flags are, and the context; or 0 */
    struct ruby_offsets offsets;
};

enum capture_kind {
    CAPTURE_NOTHING,
    CAPTURE_CPYTHON,
    CAPTURE_PHP,
    CAPTURE_RUBY,
};

/* For one process. */
struct capture_settings {
    __u64 kind;
    union {
        struct cpython_settings cpython;
        struct php_settings php;
        struct ruby_settings ruby;
    };
};

/* A capture in progress. The caller fills the first four, and sets `phase` to 0. */
struct capture_state {
    struct capture_settings settings;
    __u64 thread_pointer;
    __u64 opcode_register; /* where PHP keeps its place, as the sample found it; or 0 */
    __u64 thread; /* the runtime's own state of the thread: a guess or 0, and then the answer */

    __u64 phase, frame;
    union {
        struct {
            __u64 interpreter, c_frame, globals;
        } cpython;
        struct {
            __u64 scope, file;
        } php;
        struct {
            __u64 ractor, end, environment, flags, iseq, position;
        } ruby;
    };
    __u64 window[CAPTURE_WINDOW / sizeof(__u64)];
};
