/*
 * All that a runtime's reader asked of a process, to name one stack. With it the reader runs again,
 * where that version of the runtime is not installed. It is a row of records, each a header and
 * bytes.
 */
#pragma once

#include "agent/runtime/runtime.h"

#include <stdio.h>

#define TRACE_BLOCK 256

enum trace_kind {
    TRACE_RUNTIME,   /* its place in the table */
    TRACE_SYMBOL,    /* its address, and its name */
    TRACE_MEMORY,    /* a block's address, and its bytes; a second time, from there on */
    TRACE_GENERATED, /* an address in generated code */
    TRACE_STACK,     /* its address, and the copy */
    TRACE_STEP,      /* is_call, is_generated and is_shared as bits, and the registers */
    TRACE_CAPTURE,   /* the thread pointer, and the registers */
    TRACE_TEXT,      /* its address, and the text */
    TRACE_FILE,      /* a debug file's path, and its bytes */
};

struct trace_header {
    uint32_t kind, size;
    uint64_t number;
};

/* Stops a thread for a moment. A broker must be connected. */
bool runtime_trace_write(pid_t pid, pid_t tid, FILE *out);

/* Makes no trace: writes a name for each address, in hex, that is a line of the standard input. */
bool runtime_name_code(pid_t pid, pid_t tid, FILE *out);

/* Sees what each read gives, and may change it. */
typedef void trace_tamperer(uint8_t *bytes, size_t size, bool is_attached);

/* Prints the version, and then each frame's name, file and line, innermost first. `tamper` may be
 * NULL. */
void runtime_trace_replay(struct cursor trace, trace_tamperer *tamper, FILE *out);
