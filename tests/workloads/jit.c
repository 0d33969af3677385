/*
 * jit NAME...
 *
 * For each name, writes a function into anonymous memory, appends the name to /tmp/perf-PID.map,
 * and calls the function from main, outer and middle until a line, or the end, of input comes.
 * A name that starts with "bare" gets no frame, and one with "over" the address of the one before.
 * "-" is not written to the map.
 *
 * JIT_MEMORY puts the functions elsewhere: in the program's "data", or in the file at that path.
 * With JIT_DUMP set, they go to ./jit-PID.dump instead of the map, on line 7 of made.src. Each then
 * has a frame that only its unwind table can tell of.
 */
#include "spin.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#if defined(__x86_64__)
/* dec %rdi; jnz; ret */
static const uint8_t bare[] = {0x48, 0xff, 0xcf, 0x75, 0xfb, 0xc3};
/* push %rbp; mov %rsp, %rbp; push $7; the loop; leave; ret */
static const uint8_t framed[] = {0x55, 0x48, 0x89, 0xe5, 0x6a, 0x07, 0x48,
                                 0xff, 0xcf, 0x75, 0xfb, 0xc9, 0xc3};
/* sub $24, %rsp; the loop; add $24, %rsp; ret */
static const uint8_t tabled[] = {0x48, 0x83, 0xec, 0x18, 0x48, 0xff, 0xcf,
                                 0x75, 0xfb, 0x48, 0x83, 0xc4, 0x18, 0xc3};
#define COMMON_RULES 16, 1, 0x1b, 0x0c, 7, 8, 0x90, 1
#define OWN_RULES 0x44, 0x0e, 32, 0x49, 0x0e, 8
#else
/* subs x0, x0, 1; b.ne; ret */
static const uint32_t bare[] = {0xf1000400, 0x54ffffe1, 0xd65f03c0};
/* stp x29, x30, [sp, -16]!; mov x29, sp; mov x30, 7; the loop; ldp x29, x30, [sp], 16; ret */
static const uint32_t framed[] = {0xa9bf7bfd, 0x910003fd, 0xd28000fe, 0xf1000400,
                                  0x54ffffe1, 0xa8c17bfd, 0xd65f03c0};
/* str x30, [sp, -16]!; mov x30, 7; the loop; ldr x30, [sp], 16; ret */
static const uint32_t tabled[] = {0xf81f0ffe, 0xd28000fe, 0xf1000400,
                                  0x54ffffe1, 0xf84107fe, 0xd65f03c0};
#define COMMON_RULES 30, 1, 0x1b, 0x0c, 31, 0
#define OWN_RULES 0x44, 0x0e, 16, 0x9e, 2, 0x50, 0x0e, 0, 0xde
#endif

#define FUNCTION_SIZE 64

#define PAGE 65536 /* the largest that there is */
#define ANY_USE (PROT_READ | PROT_WRITE | PROT_EXEC)

static int dump = -1;

static void open_dump(void)
{
    uint32_t header[10] = {0x4a695444, 1, sizeof(header), 0, 0, getpid()};
    char path[64];

    snprintf(path, sizeof(path), "jit-%d.dump", getpid());
    dump = open(path, O_RDWR | O_CREAT | O_APPEND, 0644);
    if (write(dump, header, sizeof(header)) < 0 ||
        mmap(NULL, PAGE, PROT_READ | PROT_EXEC, MAP_PRIVATE, dump, 0) == MAP_FAILED)
        abort();
}

static void write_record(uint32_t type, const void *body, uint32_t size)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);

    uint64_t header[] = {type | (16UL + size) << 32, now.tv_sec * 1000000000UL + now.tv_nsec};

    if (write(dump, header, sizeof(header)) < 0 || write(dump, body, size) < 0)
        abort();
}

static void write_to_dump(const char *code, const char *name)
{
    uint64_t at = (uintptr_t)code;
    struct {
        uint64_t code, count, address, line;
        char file[16];
    } lines = {at, 1, at, 7, "made.src"};
    struct {
        uint64_t size, index_size, mapped_size;
        uint32_t common_size, mark;
        uint8_t common[16];
        int32_t own_size, to_common, start, code_size;
        uint8_t own[16], index[8];
    } table = {64,
               8,
               0,
               20,
               0,
               {1, 'z', 'R', 0, 1, 0x78, COMMON_RULES},
               28,
               28,
               -(FUNCTION_SIZE + 32),
               FUNCTION_SIZE,
               {0, OWN_RULES},
               {1}};
    struct {
        uint64_t task, address, code, size, index;
        char name_and_code[2 * FUNCTION_SIZE];
    } load = {0, at, at, FUNCTION_SIZE, 0, ""};

    snprintf(load.name_and_code, FUNCTION_SIZE, "%s", name);
    memcpy(load.name_and_code + strlen(load.name_and_code) + 1, code, FUNCTION_SIZE);
    write_record(2, &lines, sizeof(lines));
    write_record(4, &table, sizeof(table));
    write_record(0, &load, sizeof(load));
}

static char *make_room(const char *where)
{
    static char data[2 * PAGE] = {1};
    char *page = data + -(uintptr_t)data % PAGE;

    if (!where)
        return mmap(NULL, PAGE, ANY_USE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (strcmp(where, "data") == 0)
        return mprotect(page, PAGE, ANY_USE) == 0 ? page : NULL;

    int file = open(where, O_RDWR | O_CREAT, 0644);

    return ftruncate(file, 2L * PAGE) == 0 ? mmap(NULL, PAGE, ANY_USE, MAP_SHARED, file, PAGE)
                                           : NULL;
}

static void announce(const char *code, const char *name)
{
    char path[64];

    snprintf(path, sizeof(path), "/tmp/perf-%d.map", getpid());

    FILE *map = strcmp(name, "-") == 0 || dump >= 0 ? NULL : fopen(path, "a");

    if (dump >= 0)
        write_to_dump(code, name);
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
    char *code = make_room(getenv("JIT_MEMORY"));

    if (getenv("JIT_DUMP"))
        open_dump();
    for (int i = 1; i < count; i++) {
        if (strncmp(names[i], "over", 4) != 0)
            code += FUNCTION_SIZE;
        if (dump >= 0)
            memcpy(code, tabled, sizeof(tabled));
        else if (strncmp(names[i], "bare", 4) == 0)
            memcpy(code, bare, sizeof(bare));
        else
            memcpy(code, framed, sizeof(framed));
        __builtin___clear_cache(code, code + FUNCTION_SIZE);
        announce(code, names[i]);
        outer(code);
    }
    return 0;
}
