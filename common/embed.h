/* Puts a file's bytes in the program. The path is from the tree's root, or from build/generated. */
#pragma once

#include "common/base.h"

/* Defines `name`, whose bytes are followed by a NUL, and makes EMBEDDED_SIZE(name) their count. */
#define EMBED(name, path)                                                \
    __asm__(".pushsection .rodata." #name ", \"a\"\n"                    \
            ".balign 8\n" #name ":\n"                                    \
            ".incbin \"" path "\"\n" #name "_end:\n"                     \
            ".byte 0\n"                                                  \
            ".popsection");                                              \
    extern const uint8_t name[] /* NOLINT(bugprone-macro-parentheses) */ \
        __attribute__((visibility("hidden"))),                           \
        name##_end[] __attribute__((visibility("hidden")))

#define EMBEDDED_SIZE(name) ((size_t)((uintptr_t)name##_end - (uintptr_t)(name)))
