#include "agent/elf/symbol_table.h"

#include "agent/elf/address_range.h"
#include "common/text.h"

#define BLOCK_SIZE (384 * KIB) /* whole symbols, of 16 or 24 bytes */
#define MAX_TABLE_SIZE (128 * BLOCK_SIZE)
#define DIGIT_BITS 13 /* two passes sort 64 MiB of code */
#define RADIX (1 << DIGIT_BITS)
#define MAX_FUNCTION_SIZE ((1U << 31) - 1)
#define MAX_OVERLAPPING 64 /* aliases of one function, and labels inside it */

struct symbol {
    uint64_t start;
    uint32_t name;
    uint32_t size : 31;
    uint32_t is_local : 1;
};

struct symbol_table {
    struct elf_file *file;
    const struct elf_section *strings;
    ARRAY(struct symbol) symbols;
};

static bool is_code(const struct elf_file *file, const GElf_Sym *symbol)
{
    int type = GELF_ST_TYPE(symbol->st_info);
    /* Made-up sections have other numbers than the symbols give, and the code is first. */
    size_t number = file->header.e_shnum ? symbol->st_shndx : symbol->st_shndx != SHN_UNDEF;

    if (number >= file->sections.count || symbol->st_size > MAX_FUNCTION_SIZE ||
        (type != STT_FUNC && type != STT_GNU_IFUNC && type != STT_NOTYPE))
        return false;

    const GElf_Shdr *section = &file->sections.items[number].header;

    return (section->sh_flags & SHF_EXECINSTR) &&
           symbol->st_value - section->sh_addr < section->sh_size;
}

/* In blocks, so that a large table is never in memory whole. */
static void read_symbols(struct symbol_table *table, const GElf_Shdr *section)
{
    struct elf_file *file = table->file;
    uint64_t size = MIN(section->sh_size, MAX_TABLE_SIZE);
    GElf_Sym symbol;

    for (uint64_t done = 0; done < size; done += BLOCK_SIZE) {
        uint64_t offset = section->sh_offset + done, part = MIN(size - done, BLOCK_SIZE);
        Elf_Data *data = image_load(file->image, offset, part).failed
                             ? NULL
                             : elf_getdata_rawchunk(file->elf, (int64_t)offset, part, ELF_T_SYM);

        for (int i = 0; data && gelf_getsym(data, i, &symbol); i++)
            if (is_code(file, &symbol))
                ARRAY_PUSH(&table->symbols,
                           (struct symbol){symbol.st_value, symbol.st_name, symbol.st_size,
                                           GELF_ST_BIND(symbol.st_info) == STB_LOCAL});
        image_forget(file->image, offset, part);
    }
}

/* A radix sort: qsort() would take most of the time that a large program's names cost. */
static void sort_symbols(struct symbol_table *table)
{
    size_t count = table->symbols.count;
    AUTO_FREE struct symbol *spare = allocate(count, sizeof(*spare));
    uint64_t varying = 0;

    ARRAY_EACH (symbol, &table->symbols)
        varying |= symbol->start ^ table->symbols.items[0].start;
    for (int shift = 0; shift < 64 && varying >> shift; shift += DIGIT_BITS) {
        struct symbol *unsorted = table->symbols.items;
        uint32_t places[RADIX + 1] = {0};

        for (size_t i = 0; i < count; i++)
            places[(unsorted[i].start >> shift) % RADIX + 1]++;
        for (size_t digit = 1; digit < RADIX; digit++)
            places[digit] += places[digit - 1];
        for (size_t i = 0; i < count; i++)
            spare[places[(unsorted[i].start >> shift) % RADIX]++] = unsorted[i];
        table->symbols.items = spare;
        table->symbols.capacity = count;
        spare = unsorted;
    }
}

struct symbol_table *symbol_table_new(struct elf_file *file, uint32_t type)
{
    const struct elf_section *section = elf_file_section_of_type(file, type);

    if (!section)
        return NULL;

    struct symbol_table *table = NEW(struct symbol_table);

    table->file = file;
    table->strings = elf_file_section_number(file, section->header.sh_link);
    read_symbols(table, &section->header);
    sort_symbols(table);
    return table;
}

void symbol_table_free(struct symbol_table *table)
{
    if (table)
        ARRAY_RELEASE(&table->symbols);
    free(table);
}

size_t symbol_table_memory(const struct symbol_table *table)
{
    return table ? table->symbols.capacity * sizeof(struct symbol) : 0;
}

/* NULL for the assembler's own marks, such as arm64's $x. */
static const char *name_of(struct symbol_table *table, const struct symbol *symbol)
{
    const char *name = elf_file_string(table->file, table->strings, symbol->name);

    if (!name || !name[0] || (!symbol->size && (name[0] == '$' || text_starts_with(name, ".L"))))
        return NULL;
    return name;
}

/* Of a function's aliases, the one with the lowest rank is what a programmer would have typed. */
static size_t rank(const struct symbol *symbol, const char *name)
{
    return (size_t)symbol->is_local << 32 | strspn(name, "_") << 16 | strcspn(name, "@");
}

struct choice {
    const struct symbol *symbol;
    const char *name;
};

/* The best name of the nearest symbols before `address`; only of those that hold it, if asked. */
static struct choice choose(struct symbol_table *table, uint64_t address, bool must_hold)
{
    size_t end = table ? COUNT_STARTED_BY(&table->symbols, address) : 0;
    struct choice best = {0};

    for (size_t back = 1; back <= MIN(end, MAX_OVERLAPPING); back++) {
        const struct symbol *symbol = &table->symbols.items[end - back];

        if (best.symbol && symbol->start != best.symbol->start)
            break;
        if (must_hold && address - symbol->start >= symbol->size)
            continue;

        const char *name = name_of(table, symbol);

        if (!must_hold && symbol->size) /* what follows a whole function is not part of it */
            return (struct choice){0};
        if (name && (!best.symbol || rank(symbol, name) <= rank(best.symbol, best.name)))
            best = (struct choice){symbol, name};
    }
    return best;
}

const char *symbol_table_function(struct symbol_table *table, uint64_t address)
{
    return choose(table, address, true).name;
}

const char *symbol_table_label(struct symbol_table *table, uint64_t address, uint64_t *start)
{
    struct choice label = choose(table, address, false);

    *start = label.symbol ? label.symbol->start : 0;
    return label.name;
}
