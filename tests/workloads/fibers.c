/*
 * fibers KIND SECONDS
 *
 * Burns CPU in entry, job and leaf, on a stack that begins as one or another library begins them.
 */
#include "assembly.h"
#include "spin.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define STACK_SIZE (256UL * 1024)

static double seconds;

NOINLINE void leaf(void)
{
    spin(5000000);
}

NOINLINE void job(void)
{
    while (cpu_seconds() < seconds)
        leaf();
}

NOINLINE void entry(void)
{
    job();
    _exit(0);
}

/* Jumps to `function` on the stack that ends at `end`, as if it had been called from `from`. */
void start_at(void *end, void (*function)(void), uintptr_t from);

#if defined(__x86_64__)
__asm__(".text; start_at: mov %rdi, %rsp; xor %ebp, %ebp; push %rdx; jmp *%rsi");
FUNCTION(finisher, "nop; nop; .globl finish; finish: xor %edi, %edi; call _exit; hlt");
FUNCTION(trampoline, "and $-16, %rsp; call entry; ud2");
#else
__asm__(".text; start_at: mov sp, x0; mov x29, 0; mov x30, x2; br x1");
FUNCTION(finisher, "nop; nop; .globl finish; finish: mov x0, 0; bl _exit; brk 0");
FUNCTION(trampoline, "bl entry; brk 0");
#endif

void finish(void);

int main(int count, char **words)
{
    char *stack =
        mmap(NULL, STACK_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    char local[STACK_SIZE / 16] __attribute__((aligned(16)));

    if (count < 3)
        return 2;
    seconds = cpu_seconds() + strtod(words[2], NULL);
    if (strcmp(words[1], "zero") == 0)
        start_at(stack + STACK_SIZE, entry, 0);
    if (strcmp(words[1], "poison") == 0)
        start_at(stack + STACK_SIZE, entry, 0xdeaddeaddeaddead);
    if (strcmp(words[1], "finish") == 0)
        start_at(stack + STACK_SIZE, entry, (uintptr_t)finish);
    if (strcmp(words[1], "trampoline") == 0)
        start_at(stack + STACK_SIZE, (void (*)(void))trampoline, 0);
    /* The copy then goes on into the frames of the thread, which are none of the fiber's. */
    if (strcmp(words[1], "within") == 0)
        start_at(memset(local, 0, sizeof(local)) + sizeof(local), entry, (uintptr_t)finish);
    return 2;
}
