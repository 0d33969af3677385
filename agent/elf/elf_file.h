/* The headers of an ELF file, read by libelf from an image. */
#pragma once

#include "agent/elf/image.h"
#include "common/array.h"

#include <gelf.h>

struct build_id {
    uint8_t bytes[64];
    size_t size;
};

struct elf_section {
    const char *name;
    GElf_Shdr header;
};

struct elf_file {
    struct image *image;
    Elf *elf;
    GElf_Ehdr header;
    ARRAY(GElf_Phdr) segments;
    ARRAY(struct elf_section) sections; /* by their numbers */
    struct build_id build_id;
    void *unpacked; /* of a section */
};

/* Takes the image, which may be NULL, also when it fails. */
struct elf_file *elf_file_new(struct image *image);
/* Frees the file, and gives back its image. */
struct image *elf_file_close(struct elf_file *file);
void elf_file_free(struct elf_file *file);
DEFINE_AUTO(elf_file)

/* Whether its code is for the CPU that we run on, in its 64-bit mode. */
bool elf_file_is_native(const struct elf_file *file);

/* These give NULL for a section that is missing, or whose bytes are not in this file. */
const struct elf_section *elf_file_section(const struct elf_file *file, const char *name);
const struct elf_section *elf_file_section_of_type(const struct elf_file *file, uint32_t type);
const struct elf_section *elf_file_section_number(const struct elf_file *file, uint64_t number);

struct cursor elf_file_load(struct elf_file *file, const struct elf_section *section);
/* A section's contents for libelf's accessors, unpacked if they were compressed; or NULL. */
Elf_Data *elf_file_data(struct elf_file *file, const struct elf_section *section);
const char *elf_file_string(struct elf_file *file, const struct elf_section *strings,
                            uint64_t offset);

/* The loaded segment whose bytes in the file include `address`, or NULL. */
const GElf_Phdr *elf_file_segment_at(const struct elf_file *file, uint64_t address);
/* Up to `size` bytes of what is loaded at `address`. */
struct cursor elf_file_code(struct elf_file *file, uint64_t address, size_t size);
/* What turns a file offset into an address, in a mapping of `size` bytes from `offset`. */
uint64_t elf_file_bias(const struct elf_file *file, uint64_t offset, uint64_t size);
/* Whether such a mapping has any part of an executable segment. */
bool elf_file_has_code_in(const struct elf_file *file, uint64_t offset, uint64_t size);
