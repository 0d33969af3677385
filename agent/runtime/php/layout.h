/* Where PHP keeps what is read of it. layouts.sh checks the constants against each version. */
#pragma once

#include "agent/runtime/capture_abi.h"

#define PHP_FRAME_FUNCTION 24
#define PHP_FRAME_FLAGS 40
#define PHP_FRAME_PREVIOUS 48
#define PHP_CALL_IS_TOP (1 << 17)
#define PHP_FUNCTION_NAME 8
#define PHP_FUNCTION_SCOPE 16
#define PHP_BUILTIN_FUNCTION 1
#define PHP_CLASS_NAME 8
#define PHP_OPCODE_SIZE 32UL
#define PHP_OPCODE_LINE 24
#define PHP_STRING_HASH 8
#define PHP_STRING_LENGTH 16
#define PHP_STRING_TEXT 24
#define PHP_TABLE_BUCKETS 16
#define PHP_MODULE_API 4
#define PHP_MODULE_IS_DEBUG 8
#define PHP_MODULE_VERSION 88

/* Of the records of a capture. */
#define PHP_ADDRESS_MASK 0xffffffffffffUL
#define PHP_TEXT_LIMIT 1024 /* bytes from a string's start that its cookie covers */
#define PHP_LINE_MASK 0x7fffffff
#define PHP_CONTEXT_CLASS 0
#define PHP_CONTEXT_FILE 1

struct php_layout {
    __u32 api; /* the number that extensions must match, so patch releases do not move these */
    __u16 globals_current_frame, globals_exception_opcode;
    struct php_offsets offsets;
};

/* It ends with an API of 0. */
extern const struct php_layout php_layouts[];
