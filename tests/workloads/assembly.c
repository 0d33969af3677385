/*
 * assembly KIND SECONDS
 *
 * Burns CPU in hand-written code, at the end of main, outer, middle and the function named KIND.
 */
#include "assembly.h"
#include "spin.h"

#include <stdlib.h>
#include <string.h>

NOINLINE void leaf(uint64_t rounds)
{
    spin(rounds);
}

#if defined(__x86_64__)

#define LOOP "1: dec %rdi; jnz 1b;"

LABEL(bare, LOOP "ret");
FUNCTION(untabled, "push %rbp; push %rbx; sub $40, %rsp; mov $1, %ebp;" LOOP
                   "add $40, %rsp; pop %rbx; pop %rbp; ret");
FUNCTION(untabled_caller, "push %rbp; mov $1, %ebp; call leaf; pop %rbp; ret");
FUNCTION(mistabled, TABLED("push $7; push $7;" LOOP "add $16, %rsp; ret"));
/* As in OpenSSL: the old stack pointer waits in a register, and then in the aligned frame. */
FUNCTION(by_register, TABLED("mov %rsp, %rax; .cfi_def_cfa_register %rax;"
                             "sub $200, %rsp; and $-64, %rsp;" LOOP "mov %rax, %rsp; ret"));
FUNCTION(by_expression, TABLED("mov %rsp, %rax; sub $200, %rsp; and $-64, %rsp; mov %rax, 8(%rsp);"
                               ".cfi_escape 0x0f, 5, 0x77, 8, 0x06, 0x23, 8;" LOOP
                               "mov 8(%rsp), %rsp; .cfi_def_cfa %rsp, 8; ret"));
/* As in the dynamic linker: the register is a saved one, which the callee then uses. */
FUNCTION(clobber, TABLED("push %rbx; .cfi_def_cfa_offset 16; .cfi_offset %rbx, -16; mov $1, %ebx;"
                         "call leaf; pop %rbx; .cfi_def_cfa_offset 8; ret"));
FUNCTION(by_saved_register,
         TABLED("push %rbx; .cfi_def_cfa_offset 16; .cfi_offset %rbx, -16;"
                "mov %rsp, %rbx; .cfi_def_cfa_register %rbx; and $-64, %rsp; call clobber;"
                "mov %rbx, %rsp; pop %rbx; .cfi_def_cfa %rsp, 8; ret"));
/* Nothing says where its caller is, and the top of its frame is an old return address. */
FUNCTION(
    hopeless,
    "pop %r8; movq $0, -8(%rsp); mov %rsp, %rax; mov %rbp, %rdx; xor %ebp, %ebp; and $-64, %rsp;"
    "lea 2f(%rip), %rcx; push %rcx;" LOOP "mov %rax, %rsp; mov %rdx, %rbp; jmp *%r8");
/* The nearest return is never reached, as after a call to abort(), and would take that address. */
FUNCTION(misleading, "pop %r8; mov %rbp, %rdx; xor %ebp, %ebp; lea 2f(%rip), %rcx; push %rcx;" LOOP
                     "jnz 3f; pop %rcx; mov %rdx, %rbp; jmp *%r8; 3: ret");
/* As in OpenSSL's SHA-512: the old stack pointer is in the red zone. Only the table says so. */
FUNCTION(by_red_zone, TABLED("mov %rsp, %rax; sub $200, %rsp; and $-64, %rsp; mov %rax, -8(%rsp);"
                             ".cfi_escape 0x0f, 5, 0x77, 0x78, 0x06, 0x23, 8;" LOOP
                             "mov -8(%rsp), %rsp; .cfi_def_cfa %rsp, 8; ret"));
/* A leaf saves the frame pointer in the red zone, and its caller is found by that pointer. */
FUNCTION(saves_below, TABLED("mov %rbp, -8(%rsp); .cfi_offset %rbp, -16; mov $1, %ebp;" LOOP
                             "mov -8(%rsp), %rbp; ret"));
FUNCTION(framed, TABLED("push %rbp; .cfi_def_cfa_offset 16; .cfi_offset %rbp, -16; mov %rsp, %rbp;"
                        ".cfi_def_cfa_register %rbp; sub $64, %rsp; call saves_below; leave;"
                        ".cfi_def_cfa %rsp, 8; ret"));
/* As in FFmpeg and x264: aligned, with no table, and the old stack pointer in the frame or a
 * register. */
#define STALE "lea 2f(%rip), %rcx; mov %rcx, (%rsp); mov %rcx, 8(%rsp);"
FUNCTION(aligned, "push %rbp; mov $1, %ebp; mov %rsp, %rax; and $-64, %rsp; sub $256, %rsp;"
                  "mov %rax, 248(%rsp);" STALE LOOP "mov 248(%rsp), %rsp; pop %rbp; ret");
FUNCTION(aligned_by_register,
         "mov %rsp, %r11; and $-64, %rsp; sub $256, %rsp;" STALE LOOP "mov %r11, %rsp; ret");
/* Only a search of the stack finds its caller, past an old return address. */
FUNCTION(variable, "mov $256, %eax; sub %rax, %rsp;" STALE LOOP "add %rax, %rsp; ret");
/* As in x265: a part of one function, which calls another with nothing on the stack. */
FUNCTION(frameless, "call bare; ret");
/* As in a large function, no return can be traced to. */
FUNCTION(endless,
         "push %rbx; sub $32, %rsp;" STALE "call leaf; lea 1f(%rip), %rax; push %rax; ret $0;"
         "1: add $32, %rsp; pop %rbx; ret");
/* Its table leads to a zero, as if a fiber began there. */
FUNCTION(false_start, TABLED("push $0; call leaf; pop %rax; ret"));
FUNCTION(decoy, TABLED("call leaf; 2: ret"));

#else

#define LOOP "1: subs x0, x0, 1; b.ne 1b;"

LABEL(bare, LOOP "ret");
FUNCTION(untabled, "sub sp, sp, 48; stp x30, x29, [sp, 16]; mov x29, 1; mov x30, 1;" LOOP
                   "ldp x30, x29, [sp, 16]; add sp, sp, 48; ret");
FUNCTION(untabled_caller, "str x30, [sp, -32]!; bl leaf; ldr x30, [sp], 32; ret");
FUNCTION(mistabled, TABLED("str x30, [sp, -16]!; mov x30, 7;" LOOP "ldr x30, [sp], 16; ret"));
FUNCTION(by_register, TABLED("mov x9, sp; .cfi_def_cfa_register x9; sub x10, x9, 200;"
                             "and sp, x10, -64;" LOOP "mov sp, x9; ret"));
FUNCTION(by_expression,
         TABLED("mov x9, sp; sub x10, x9, 200; and sp, x10, -64; str x9, [sp, 8];"
                ".cfi_escape 0x0f, 3, 0x8f, 8, 0x06;" LOOP "mov sp, x9; .cfi_def_cfa sp, 0; ret"));
#define SAVE                                                                  \
    "stp x19, x30, [sp, -16]!; .cfi_def_cfa_offset 16; .cfi_offset x19, -16;" \
    ".cfi_offset x30, -8;"
#define RESTORE "ldp x19, x30, [sp], 16; .cfi_def_cfa sp, 0; .cfi_restore x30; ret"
FUNCTION(clobber, TABLED(SAVE "mov x19, 1; bl leaf;" RESTORE));
FUNCTION(by_saved_register, TABLED(SAVE "mov x19, sp; .cfi_def_cfa_register x19;"
                                        "and sp, x19, -64; bl clobber; mov sp, x19;" RESTORE));
FUNCTION(hopeless, "mov x9, sp; mov x10, x29; mov x11, x30; mov x29, 0; adr x30, 2f;"
                   "and sp, x9, -64;" LOOP "mov sp, x9; mov x29, x10; mov x30, x11; ret");
FUNCTION(misleading, "mov x10, x29; mov x11, x30; mov x29, 0; adr x30, 2f;" LOOP
                     "b.ne 3f; mov x29, x10; mov x30, x11; ret; 3: ret");
FUNCTION(decoy, TABLED("bl leaf; 2: ret"));

#endif

#define KIND(name)  \
    {               \
#name, name \
    }

static const struct {
    const char *name;
    void (*run)(uint64_t rounds);
} kinds[] = {
    KIND(bare),        KIND(untabled),      KIND(untabled_caller),   KIND(mistabled),
    KIND(by_register), KIND(by_expression), KIND(by_saved_register), KIND(hopeless),
    KIND(misleading),
#if defined(__x86_64__)
    KIND(by_red_zone), KIND(framed),        KIND(aligned),           KIND(aligned_by_register),
    KIND(variable),    KIND(false_start),   KIND(frameless),         KIND(endless),
#endif
};

NOINLINE void middle(void (*run)(uint64_t rounds))
{
    run(5000000);
}

NOINLINE void outer(void (*run)(uint64_t rounds), double seconds)
{
    for (double end = cpu_seconds() + seconds; cpu_seconds() < end;)
        middle(run);
}

int main(int count, char **words)
{
    for (size_t i = 0; count > 2 && i < sizeof(kinds) / sizeof(*kinds); i++)
        if (strcmp(words[1], kinds[i].name) == 0) {
            outer(kinds[i].run, strtod(words[2], NULL));
            return 0;
        }
    return 2;
}
