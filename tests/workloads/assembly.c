/*
 * assembly KIND SECONDS
 *
 * Burns CPU in hand-written code, at the end of main, outer, middle and the function named KIND.
 */
#include "spin.h"

#include <stdlib.h>
#include <string.h>

#define FUNCTION(name, body)                                                                     \
    void name(uint64_t rounds);                                                                  \
    __asm__(".text\n.balign 16\n.globl " #name "\n.type " #name ", %function\n" #name ":\n" body \
            "\n.size " #name ", . - " #name)
#define LABEL(name, body)       \
    void name(uint64_t rounds); \
    __asm__(".text\n.balign 16\n.globl " #name "\n" #name ":\n" body)
#define TABLED(body) ".cfi_startproc\n" body "\n.cfi_endproc"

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
FUNCTION(hopeless, "mov %rsp, %rax; mov %rbp, %rdx; xor %ebp, %ebp; and $-64, %rsp;"
                   "lea 2f(%rip), %rcx; push %rcx;" LOOP "mov %rax, %rsp; mov %rdx, %rbp; ret");
/* The nearest return is never reached, as after a call to abort(), and would take that address. */
FUNCTION(misleading, "mov %rbp, %rdx; xor %ebp, %ebp; lea 2f(%rip), %rcx; push %rcx;" LOOP
                     "jnz 3f; pop %rcx; mov %rdx, %rbp; ret; 3: ret");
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
} kinds[] = {KIND(bare),        KIND(untabled),      KIND(untabled_caller),   KIND(mistabled),
             KIND(by_register), KIND(by_expression), KIND(by_saved_register), KIND(hopeless),
             KIND(misleading)};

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
