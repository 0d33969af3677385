/*
 * generated KIND SECONDS
 *
 * Burns CPU at the end of main, outer, middle and code in anonymous memory that keeps no frame
 * pointer. Except in `alone`, that is two functions, of which the second calls leaf.
 */
#include "spin.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

typedef void generated_function(uint64_t rounds, void (*leaf)(uint64_t rounds));

#define CODE(name, body)                     \
    extern const char(name)[], name##_end[]; \
    __asm__(".section .rodata\n.balign 4\n" #name ":\n" body "\n" #name "_end:\n.text")

#if defined(__x86_64__)
CODE(alone, "push %rbx; sub $48, %rsp; 1: dec %rdi; jnz 1b; add $48, %rsp; pop %rbx; ret");
CODE(nested, "push %rbp; mov $1, %ebp; call 1f; pop %rbp; ret;"
             "1: sub $200, %rsp; call *%rsi; add $200, %rsp; ret");
/* Its instructions do not say how large its frame is. */
CODE(opaque,
     "push %rbp; mov $208, %ebp; sub %rbp, %rsp; call *%rsi; add %rbp, %rsp; pop %rbp; ret");
#else
CODE(alone, "str x30, [sp, -48]!; mov x30, 1; 1: subs x0, x0, 1; b.ne 1b; ldr x30, [sp], 48; ret");
CODE(nested, "stp x29, x30, [sp, -16]!; mov x29, 1; bl 1f; ldp x29, x30, [sp], 16; ret;"
             "1: str x30, [sp, -208]!; blr x1; ldr x30, [sp], 208; ret");
CODE(opaque, "stp x29, x30, [sp, -32]!; mov x29, 208; sub sp, sp, x29; blr x1; add sp, sp, x29;"
             "ldp x29, x30, [sp], 32; ret");
#endif

NOINLINE void leaf(uint64_t rounds)
{
    spin(rounds);
}

NOINLINE void middle(generated_function *code)
{
    code(5000000, leaf);
}

NOINLINE void outer(generated_function *code, double seconds)
{
    for (double end = cpu_seconds() + seconds; cpu_seconds() < end;)
        middle(code);
}

static const struct {
    const char *name, *start, *end;
} kinds[] = {
    {"alone", alone, alone_end}, {"nested", nested, nested_end}, {"opaque", opaque, opaque_end}};

int main(int count, char **words)
{
    char *code =
        mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    for (size_t i = 0; count > 2 && i < sizeof(kinds) / sizeof(*kinds); i++)
        if (strcmp(words[1], kinds[i].name) == 0) {
            memcpy(code, kinds[i].start, (uintptr_t)kinds[i].end - (uintptr_t)kinds[i].start);
            __builtin___clear_cache(code, code + 4096);
            outer((generated_function *)code, strtod(words[2], NULL));
            return 0;
        }
    return 2;
}
