/* Builds a sound ELF file around a fuzzer's bytes, so that they reach the parser under test. */
#pragma once

#include "common/buffer.h"

#include <elf.h>
#include <string.h>

/* The file is one executable segment, in which addresses are offsets. */
#define WRAPPED_AT 512

/* The bytes make the section `name`, and also the file's code. */
static inline struct buffer elf_around(const char *name, const uint8_t *bytes, size_t size)
{
    struct {
        Elf64_Ehdr header;
        Elf64_Phdr segment;
        Elf64_Shdr sections[3];
        char names[WRAPPED_AT - sizeof(Elf64_Ehdr) - sizeof(Elf64_Phdr) - 3 * sizeof(Elf64_Shdr)];
    } head = {
        .header = {.e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, 1},
#if defined(__x86_64__)
                   .e_machine = EM_X86_64,
#else
                   .e_machine = EM_AARCH64,
#endif
                   .e_phoff = offsetof(__typeof__(head), segment),
                   .e_shoff = offsetof(__typeof__(head), sections),
                   .e_phentsize = sizeof(Elf64_Phdr),
                   .e_shentsize = sizeof(Elf64_Shdr),
                   .e_phnum = 1,
                   .e_shnum = 3,
                   .e_shstrndx = 1},
        .segment = {PT_LOAD, PF_R | PF_X, .p_filesz = WRAPPED_AT + size},
        .sections = {[1] = {.sh_type = SHT_STRTAB,
                            .sh_offset = offsetof(__typeof__(head), names),
                            .sh_size = sizeof(head.names)},
                     [2] = {1, SHT_PROGBITS, SHF_EXECINSTR, WRAPPED_AT, WRAPPED_AT, size, 0, 0, 1,
                            0}},
    };
    struct buffer file = {0};

    memcpy(head.names + 1, name, strlen(name));
    buffer_append(&file, &head, sizeof(head));
    buffer_append(&file, bytes, size);
    return file;
}
