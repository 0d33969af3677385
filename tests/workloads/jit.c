/*
 * jit NAME...
 *
 * For each name, writes a function into anonymous memory, appends the name to /tmp/perf-PID.map,
 * and calls the function from main, outer and middle until a line, or the end, of input comes.
 * A name that starts with "bare" gets no frame, and one with "over" the address of the one before.
 * "-" is not written to the map.
 */
#include "spin.h"

#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#if defined(__x86_64__)
/* dec %rdi; jnz; ret */
static const uint8_t bare[] = {0x48, 0xff, 0xcf, 0x75, 0xfb, 0xc3};
/* push %rbp; mov %rsp, %rbp; push $7; the loop; leave; ret */
static const uint8_t framed[] = {0x55, 0x48, 0x89, 0xe5, 0x6a, 0x07, 0x48,
                                 0xff, 0xcf, 0x75, 0xfb, 0xc9, 0xc3};
#else
/* subs x0, x0, 1; b.ne; ret */
static const uint32_t bare[] = {0xf1000400, 0x54ffffe1, 0xd65f03c0};
/* stp x29, x30, [sp, -16]!; mov x29, sp; mov x30, 7; the loop; ldp x29, x30, [sp], 16; ret */
static const uint32_t framed[] = {0xa9bf7bfd, 0x910003fd, 0xd28000fe, 0xf1000400,
                                  0x54ffffe1, 0xa8c17bfd, 0xd65f03c0};
#endif

#define FUNCTION_SIZE 64

static void announce(const char *code, const char *name)
{
    char path[64];

    snprintf(path, sizeof(path), "/tmp/perf-%d.map", getpid());

    FILE *map = strcmp(name, "-") == 0 ? NULL : fopen(path, "a");

    if (map) {
        fprintf(map, "%lx %x %s\n", (unsigned long)code, FUNCTION_SIZE, name);
        fclose(map);
    }
    printf("%lx %s\n", (unsigned long)code, name);
    fflush(stdout);
}

NOINLINE void middle(char *code)
{
    ((void (*)(uint64_t))code)(5000000);
}

NOINLINE void outer(char *code)
{
    char byte;

    while (poll(&(struct pollfd){.events = POLLIN}, 1, 0) == 0)
        middle(code);
    while (read(0, &byte, 1) == 1 && byte != '\n')
        continue;
}

int main(int count, char **names)
{
    char *code =
        mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    for (int i = 1; i < count; i++) {
        if (strncmp(names[i], "over", 4) != 0)
            code += FUNCTION_SIZE;
        if (strncmp(names[i], "bare", 4) == 0)
            memcpy(code, bare, sizeof(bare));
        else
            memcpy(code, framed, sizeof(framed));
        __builtin___clear_cache(code, code + FUNCTION_SIZE);
        announce(code, names[i]);
        outer(code);
    }
    return 0;
}
