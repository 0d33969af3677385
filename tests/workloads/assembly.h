/* For workloads with functions in assembly. Each takes a number of rounds. */
#pragma once

#include <stdint.h>

#define FUNCTION(name, body)                                                                     \
    void name(uint64_t rounds);                                                                  \
    __asm__(".text\n.balign 16\n.globl " #name "\n.type " #name ", %function\n" #name ":\n" body \
            "\n.size " #name ", . - " #name)
#define LABEL(name, body)       \
    void name(uint64_t rounds); \
    __asm__(".text\n.balign 16\n.globl " #name "\n" #name ":\n" body)
#define TABLED(body) ".cfi_startproc\n" body "\n.cfi_endproc"
