/*
 * displaced HOW [FILE OFFSET]
 *
 * Runs code that does not lie where its file would put it, once a line of input has come, and says
 * "ready". HOW is one of:
 *
 *   anonymous  its own code, copied to anonymous memory at the same address
 *   file       the same in a file without a name, as hugetlbfs is used
 *   all        the same for all its segments, so that nothing maps the program
 *   embedded   work() of the library at OFFSET in FILE, linked with that as its entry
 *   chroot     its own code, after making the folder FILE its root
 */
#include "spin.h"

#include <fcntl.h>
#include <link.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define ANY_USE (PROT_READ | PROT_WRITE | PROT_EXEC)

extern const Elf64_Ehdr __ehdr_start; /* NOLINT(bugprone-reserved-identifier) */

static size_t page;

NOINLINE void hot(void)
{
    spin(200000);
}

NOINLINE void serve(void (*work)(void))
{
    puts("ready");
    fflush(stdout);
    for (;;)
        work();
}

/* mremap() sends profilers no record, and the last mprotect() does. */
static void replace_with_copy(char *start, size_t size, int rights, bool in_file)
{
    int file = in_file ? memfd_create("text", 0) : -1;

    if (in_file && ftruncate(file, (off_t)size) != 0)
        abort();

    char *copy =
        mmap(NULL, size, ANY_USE, in_file ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS, file, 0);

    memcpy(copy, start, size);
    __builtin___clear_cache(copy, copy + size);
    if (mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, start) == MAP_FAILED ||
        mprotect(start, size, rights) != 0)
        abort();
}

static void move_own_segments(const char *how)
{
    const Elf64_Phdr *segments = (const void *)((const char *)&__ehdr_start + __ehdr_start.e_phoff);
    char *base = (char *)&__ehdr_start; /* it is built with -pie */

    for (const Elf64_Phdr *one = segments; one < segments + __ehdr_start.e_phnum; one++) {
        size_t start = one->p_vaddr & -page, end = (one->p_vaddr + one->p_memsz + page - 1) & -page;

        if (one->p_type == PT_LOAD && (one->p_flags & PF_X || strcmp(how, "all") == 0))
            replace_with_copy(base + start, end - start,
                              PROT_READ | (one->p_flags & PF_X ? PROT_EXEC : PROT_WRITE),
                              strcmp(how, "file") == 0);
    }
}

static char *load_embedded(const char *path, off_t offset)
{
    int file = open(path, O_RDONLY);
    const Elf64_Ehdr *header = mmap(NULL, page, PROT_READ, MAP_PRIVATE, file, offset);
    const Elf64_Phdr *segments = (const void *)((const char *)header + header->e_phoff);
    char *base = mmap(NULL, 1 << 20, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    for (const Elf64_Phdr *one = segments; one < segments + header->e_phnum; one++)
        if (one->p_type == PT_LOAD && one->p_flags & PF_X &&
            mmap(base + (one->p_vaddr & -page), one->p_vaddr % page + one->p_filesz,
                 PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_FIXED, file,
                 offset + (off_t)(one->p_offset & -page)) == MAP_FAILED)
            abort();
    return base + header->e_entry;
}

int main(int count, char **words)
{
    void (*work)(void) = hot;

    page = getpagesize();
    getchar();
    if (count == 4)
        work = (void (*)(void))load_embedded(words[2], strtol(words[3], NULL, 10));
    else if (count == 2)
        move_own_segments(words[1]);
    else if (count != 3 || chroot(words[2]) != 0)
        return 1;
    serve(work);
}
