/* Where Ruby keeps what is read of it. layouts.sh checks the constants against each version. */
#pragma once

#include "agent/runtime/capture_abi.h"

/* An object starts with its flags. The VM's own objects have a second type among those. */
#define RUBY_TYPE_MASK 0x1f
#define RUBY_TYPE_CLASS 0x02
#define RUBY_TYPE_MODULE 0x03
#define RUBY_TYPE_STRING 0x05
#define RUBY_TYPE_ARRAY 0x07
#define RUBY_MEMO_MASK 0xf01f
#define RUBY_MEMO_SVAR 0x201a
#define RUBY_MEMO_METHOD 0x601a
#define RUBY_MEMO_ISEQ 0x701a

#define RUBY_STRING_IS_APART 0x2000
#define RUBY_STRING_LENGTH 16
#define RUBY_STRING_POINTER 24
#define RUBY_OLD_EMBEDDED_SIZE 24 /* in 3.1, where a short string takes its length's place */
#define RUBY_ARRAY_IS_EMBEDDED 0x2000
#define RUBY_ARRAY_LENGTH 16 /* or the embedded items */
#define RUBY_ARRAY_POINTER 32
#define RUBY_SVAR_METHOD 8
#define RUBY_METHOD_DEFINITION 16
#define RUBY_METHOD_OWNER 32
#define RUBY_ISEQ_BODY 16
#define RUBY_BODY_SIZE 4
#define RUBY_BODY_BYTECODE 8
#define RUBY_LOCATION_BASE_LABEL 8 /* after the path */
#define RUBY_LOCATION_LABEL 16
#define RUBY_LINE_ENTRY_SIZE 12
#define RUBY_VM_RACTORS 8
#define RUBY_VM_MAIN_RACTOR 32
#define RUBY_VM_MAIN_THREAD 40
#define RUBY_THREAD_RACTOR 24
#define RUBY_THREAD_VM 32
#define RUBY_CONTEXT_STACK_WORDS 8 /* after the stack's address */
#define RUBY_CONTEXT_FRAME 16
#define RUBY_FRAME_ISEQ 16 /* after the position */
#define RUBY_FRAME_ENVIRONMENT 32

/* An environment's flags. Its parent and its method are in the two words before them. */
#define RUBY_MAGIC_MASK 0x7fff0001
#define RUBY_MAGIC_METHOD 0x11110001
#define RUBY_MAGIC_C_FUNCTION 0x55550001
#define RUBY_MAGIC_C_BLOCK 0x66660001
#define RUBY_MAGIC_DUMMY 0x79990001
#define RUBY_FRAME_HAS_NO_PARENT 0x02
#define RUBY_FRAME_IS_FINISH 0x20
#define RUBY_FRAME_IS_BLOCK_METHOD 0x40

#define RUBY_IS_COLLECTING 0x20 /* in the collector's flags, which no header has */

/* Of the records of a capture. */
#define RUBY_POSITION_MASK 0x7fffffff
#define RUBY_COOKIE_OF_METHOD 2 /* its method's serial number vouches for it */
#define RUBY_IS_METHODS_BODY 1  /* in the context's object */

#define RUBY_STRING_WORDS (RUBY_STRING_POINTER / 8 + 1)

struct ruby_text {
    __u64 address, size;
};

/* `words` are the string's first. */
static inline __attribute__((always_inline)) struct ruby_text
ruby_text_of(const struct ruby_offsets *at, __u64 string, const __u64 *words)
{
    __u64 length = words[RUBY_STRING_LENGTH / 8];

    if (words[0] & RUBY_STRING_IS_APART)
        return (struct ruby_text){words[RUBY_STRING_POINTER / 8], length};
    return (struct ruby_text){string + at->string_embedded,
                              at->string_embedded == RUBY_STRING_LENGTH ? RUBY_OLD_EMBEDDED_SIZE
                                                                        : length};
}

struct ruby_layout {
    __u8 major, minor, patch; /* the first that has it */
    struct ruby_offsets offsets;
    __u16 context_machine_stack, method_name, last_operator;
    __u16 body_lines, body_line_count, body_line_ranks;

    /* Up to 3.2 a class has its name among its variables: in a table, and then by its shape. */
    __u32 class_is_singleton;
    __u16 class_name, class_attached;
    __u16 class_extension, extension_variables;
    __u16 class_variables, shape_size, shape_name, shape_count, shape_parent;
};

/* In order. It ends with a major version of 0. */
extern const struct ruby_layout ruby_layouts[];
