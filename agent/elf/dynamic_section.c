#include "agent/elf/dynamic_section.h"

#define MAX_TAGS_SIZE (16 * KIB)
#define MAX_HASH_SIZE (4 * MIB)
#define STRING_SECTION 2

static uint64_t find_tag(struct cursor tags, uint64_t wanted)
{
    for (uint64_t tag; (tag = cursor_u64(&tags)) != DT_NULL;) {
        uint64_t value = cursor_u64(&tags);

        if (tag == wanted)
            return value;
    }
    return 0;
}

/* In a copy of a process's memory, glibc has added the load address to these. */
static uint64_t find_address(struct elf_file *file, struct cursor tags, uint64_t tag)
{
    uint64_t address = find_tag(tags, tag);

    return elf_file_segment_at(file, address) ? address : address - image_origin(file->image);
}

/* The GNU hash table has no count. Its last chain ends, with an odd word, at the last symbol. */
static uint64_t count_by_gnu_hash(struct cursor table)
{
    uint32_t buckets = cursor_u32(&table), first = cursor_u32(&table);
    uint64_t filter_words = cursor_u32(&table), last = 0;

    cursor_take(&table, 4 + 8 * filter_words);
    for (uint32_t i = 0; i < buckets && !table.failed; i++) {
        uint32_t start = cursor_u32(&table);

        last = MAX(last, start);
    }
    cursor_take(&table, 4 * (last - first));
    while (cursor_u32(&table) % 2 == 0 && !table.failed)
        last++;
    return table.failed ? 0 : last + 1;
}

static uint64_t count_symbols(struct elf_file *file, struct cursor tags)
{
    if (find_tag(tags, DT_GNU_HASH))
        return count_by_gnu_hash(
            elf_file_code(file, find_address(file, tags, DT_GNU_HASH), MAX_HASH_SIZE));

    struct cursor table = elf_file_code(file, find_address(file, tags, DT_HASH), 8);

    return cursor_u64(&table) >> 32; /* the number of chains */
}

static void add_section(struct elf_file *file, uint32_t type, uint64_t address, uint64_t size)
{
    const GElf_Phdr *segment = elf_file_segment_at(file, address);
    GElf_Shdr header = {.sh_type = SHT_NOBITS, .sh_addr = address, .sh_link = STRING_SECTION};

    if (segment) {
        header.sh_type = type;
        header.sh_flags = type == SHT_PROGBITS ? SHF_EXECINSTR : 0;
        header.sh_offset = segment->p_offset + (address - segment->p_vaddr);
        header.sh_size = size;
    }
    ARRAY_PUSH(&file->sections, (struct elf_section){"", header});
}

void dynamic_section_restore_headers(struct elf_file *file)
{
    struct cursor tags = {0};
    const GElf_Phdr *code = NULL;

    ARRAY_EACH (segment, &file->segments) {
        if (segment->p_type == PT_DYNAMIC)
            tags =
                image_load(file->image, segment->p_offset, MIN(segment->p_filesz, MAX_TAGS_SIZE));
        if (segment->p_type == PT_LOAD && segment->p_flags & PF_X)
            code = segment;
    }
    if (!code || !tags.size || file->header.e_ident[EI_CLASS] != ELFCLASS64)
        return;
    ARRAY_PUSH(&file->sections, (struct elf_section){.name = ""});
    add_section(file, SHT_PROGBITS, code->p_vaddr, code->p_filesz);
    add_section(file, SHT_STRTAB, find_address(file, tags, DT_STRTAB), find_tag(tags, DT_STRSZ));
    add_section(file, SHT_DYNSYM, find_address(file, tags, DT_SYMTAB),
                count_symbols(file, tags) * sizeof(Elf64_Sym));
}
