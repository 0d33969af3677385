#include "agent/elf/symbol_lookup.h"

#include "common/text.h"

#define CHAIN_LIMIT 1024
#define BLOCK_SIZE (4096 * sizeof(Elf64_Sym))
#define TABLE_LIMIT (64 * MIB)

static uint32_t word_of(struct elf_file *file, const struct elf_section *table, uint64_t index)
{
    struct cursor bytes = image_load(file->image, table->header.sh_offset + 4 * index, 4);

    return cursor_u32(&bytes);
}

static uint64_t address_of(const Elf64_Sym *symbol)
{
    return symbol->st_shndx == SHN_UNDEF ? 0 : symbol->st_value;
}

/* The table is four numbers, a Bloom filter, the buckets, and then each symbol's hash. */
static uint64_t find_by_hash(struct elf_file *file, const struct elf_section *table,
                             const struct elf_section *symbols, const char *name)
{
    const struct elf_section *strings = elf_file_section_number(file, symbols->header.sh_link);
    uint32_t bucket_count = word_of(file, table, 0), first = word_of(file, table, 1);
    uint32_t hash = (uint32_t)elf_gnu_hash(name);
    uint64_t buckets = 4 + 2 * (uint64_t)word_of(file, table, 2);
    uint64_t index = bucket_count ? word_of(file, table, buckets + hash % bucket_count) : 0;

    for (uint32_t link = 0, tried = 0;
         index && index >= first && link % 2 == 0 && tried < CHAIN_LIMIT; index++, tried++) {
        Elf64_Sym symbol;

        link = word_of(file, table, buckets + bucket_count + index - first);
        if ((link | 1) == (hash | 1) &&
            image_read(file->image, symbols->header.sh_offset + index * sizeof(symbol), &symbol,
                       sizeof(symbol)) &&
            text_equal(elf_file_string(file, strings, symbol.st_name) ?: "", name))
            return address_of(&symbol);
    }
    return 0;
}

/* Where the name starts in the table of strings, or 0. Blocks overlap, so none can split it. */
static uint64_t find_string(struct elf_file *file, const GElf_Shdr *strings, const char *name,
                            uint8_t *block)
{
    uint64_t size = MIN(strings->sh_size, TABLE_LIMIT), length = strlen(name) + 1;

    for (uint64_t at = 0; at < size; at += BLOCK_SIZE - length) {
        uint64_t part = MIN(size - at, BLOCK_SIZE);
        const uint8_t *found = image_read(file->image, strings->sh_offset + at, block, part)
                                   ? memmem(block, part, name, length)
                                   : NULL;

        if (found)
            return at + (found - block);
    }
    return 0;
}

typedef bool symbol_test(const Elf64_Sym *symbol, uint64_t wanted);

/* The first that is defined and passes, or zeros. */
static Elf64_Sym scan(struct elf_file *file, const struct elf_section *symbols, symbol_test *test,
                      uint64_t wanted)
{
    AUTO_FREE Elf64_Sym *block = allocate(1, BLOCK_SIZE);
    uint64_t size = MIN(symbols->header.sh_size, TABLE_LIMIT);

    for (uint64_t at = 0; at < size; at += BLOCK_SIZE) {
        uint64_t part = MIN(size - at, BLOCK_SIZE);

        if (!image_read(file->image, symbols->header.sh_offset + at, block, part))
            break;
        for (size_t i = 0; i < part / sizeof(*block); i++)
            if (address_of(&block[i]) && test(&block[i], wanted))
                return block[i];
    }
    return (Elf64_Sym){0};
}

static bool has_name(const Elf64_Sym *symbol, uint64_t offset)
{
    return symbol->st_name == offset;
}

static bool holds_data(const Elf64_Sym *symbol, uint64_t address)
{
    return ELF64_ST_TYPE(symbol->st_info) == STT_OBJECT &&
           address - symbol->st_value < symbol->st_size;
}

static uint64_t find_by_reading(struct elf_file *file, const struct elf_section *symbols,
                                const char *name)
{
    const struct elf_section *strings =
        symbols ? elf_file_section_number(file, symbols->header.sh_link) : NULL;
    AUTO_FREE uint8_t *block = allocate(1, BLOCK_SIZE);
    uint64_t offset = strings ? find_string(file, &strings->header, name, block) : 0;

    return offset ? scan(file, symbols, has_name, offset).st_value : 0;
}

const char *symbol_lookup_variable(struct elf_file *file, uint32_t type, uint64_t address,
                                   uint64_t *start)
{
    const struct elf_section *symbols = elf_file_section_of_type(file, type);
    Elf64_Sym found = symbols ? scan(file, symbols, holds_data, address) : (Elf64_Sym){0};

    if (!found.st_name)
        return NULL;
    *start = found.st_value;
    return elf_file_string(file, elf_file_section_number(file, symbols->header.sh_link),
                           found.st_name);
}

uint64_t symbol_lookup_exported(struct elf_file *file, const char *name)
{
    const struct elf_section *symbols = elf_file_section_of_type(file, SHT_DYNSYM);
    const struct elf_section *table = elf_file_section_of_type(file, SHT_GNU_HASH);

    return symbols && table ? find_by_hash(file, table, symbols, name)
                            : find_by_reading(file, symbols, name);
}

uint64_t symbol_lookup_local(struct elf_file *file, const char *name)
{
    return find_by_reading(file, elf_file_section_of_type(file, SHT_SYMTAB), name);
}

uint64_t symbol_lookup_text(struct elf_file *file, const char *text)
{
    size_t length = strlen(text);
    AUTO_FREE char *block = allocate(1, BLOCK_SIZE + length);
    uint64_t budget = TABLE_LIMIT / BLOCK_SIZE;

    ARRAY_EACH (segment, &file->segments) {
        if (segment->p_type != PT_LOAD || segment->p_flags & PF_X)
            continue;
        for (uint64_t at = 0; at < segment->p_filesz && budget > 0; at += BLOCK_SIZE, budget--) {
            size_t size = MIN(segment->p_filesz - at, BLOCK_SIZE + length);
            const char *found = image_read(file->image, segment->p_offset + at, block, size)
                                    ? memmem(block, size, text, length)
                                    : NULL;

            if (found)
                return segment->p_vaddr + at + (found - block);
        }
    }
    return 0;
}
