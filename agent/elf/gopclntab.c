/* The layout is that of pcHeader and _func in the Go runtime's symtab.go and runtime2.go. */
#include "agent/elf/gopclntab.h"

#define MAGIC_1_2 0xfffffffb
#define MAGIC_1_16 0xfffffffa
#define MAGIC_1_18 0xfffffff0
#define MAGIC_1_20 0xfffffff1
#define HEADER_SIZE 72
#define FLAG_TOP_FRAME 1
#define FLAG_SP_WRITE 2
#define HEADER_TEXT_FIELD 3
#define MODULE_TEXT_FIELD 22 /* of moduledata, in words */
#define MAX_STEPS_SIZE (4 * KIB)

struct gopclntab {
    struct image *image;
    uint32_t magic;
    uint8_t instruction_size;
    uint8_t place_size; /* 4 for an offset from `text`; before 1.18, 8 for an address */
    uint64_t function_count, text;
    uint64_t header, names, steps, functions, records; /* offsets in the file */
};

static bool read_header(struct gopclntab *table, uint64_t offset)
{
    struct cursor header = image_load(table->image, offset, HEADER_SIZE);

    table->header = offset;
    table->magic = cursor_u32(&header);

    uint16_t padding = cursor_u16(&header);

    table->instruction_size = cursor_u8(&header);

    uint8_t pointer_size = cursor_u8(&header);

    table->function_count = cursor_u64(&header);
    table->place_size = table->magic == MAGIC_1_18 || table->magic == MAGIC_1_20 ? 4 : 8;
    if (header.failed || padding != 0 || pointer_size != 8 || table->function_count >= UINT32_MAX)
        return false;
    if (table->magic == MAGIC_1_2) { /* it is all one table */
        table->names = table->steps = table->records = offset;
        table->functions = offset + header.at;
        return true;
    }
    cursor_u64(&header); /* the number of source files */
    table->text = table->place_size == 4 ? cursor_u64(&header) : 0;
    table->names = offset + cursor_u64(&header);
    cursor_take(&header, 16); /* two tables of source files */
    table->steps = offset + cursor_u64(&header);
    table->functions = table->records = offset + cursor_u64(&header);
    return (table->place_size == 4 || table->magic == MAGIC_1_16) && table->names > offset &&
           table->names < offset + 2 * HEADER_SIZE;
}

/* An external linker merges the table into the other data that needs relocating. */
static bool search_header(struct gopclntab *table, struct elf_file *file)
{
    const struct elf_section *section = elf_file_section(file, ".data.rel.ro");
    struct cursor words = elf_file_load(file, section);
    bool is_found = false;

    while (cursor_left(&words) >= HEADER_SIZE && !is_found)
        is_found = (cursor_u64(&words) & 0xfffffffffff4) == MAGIC_1_18 &&
                   read_header(table, section->header.sh_offset + words.at - 8);
    if (section)
        image_forget(file->image, section->header.sh_offset, section->header.sh_size);
    return is_found;
}

/* The pointer at `offset` in the file. In a PIE, lld and mold leave it to the dynamic linker. */
static uint64_t read_pointer(struct elf_file *file, uint64_t offset)
{
    const struct elf_section *section =
        elf_file_section(file, ".rela.dyn") ?: elf_file_section(file, ".rela");
    uint64_t pointer = 0, address = 0;

    if (!image_read(file->image, offset, &pointer, sizeof(pointer)) || pointer || !section)
        return pointer;
    ARRAY_EACH (segment, &file->segments)
        if (segment->p_type == PT_LOAD && offset - segment->p_offset < segment->p_filesz)
            address = segment->p_vaddr + (offset - segment->p_offset);

    struct cursor relocations = elf_file_load(file, section);

    while (cursor_left(&relocations) >= sizeof(Elf64_Rela) && !pointer) {
        uint64_t place = cursor_u64(&relocations), info = cursor_u64(&relocations);
        uint64_t addend = cursor_u64(&relocations);

        pointer = place == address && ELF64_R_SYM(info) == 0 ? addend : 0;
    }
    image_forget(file->image, section->header.sh_offset, section->header.sh_size);
    return pointer;
}

/* Since Go 1.26 the address of the code is not in the header. */
static uint64_t find_text(struct elf_file *file, uint64_t header)
{
    const struct elf_section *module = elf_file_section(file, ".go.module");
    const struct elf_section *text = elf_file_section(file, ".text");
    uint64_t address =
        read_pointer(file, module ? module->header.sh_offset + MODULE_TEXT_FIELD * sizeof(uint64_t)
                                  : header + HEADER_TEXT_FIELD * sizeof(uint64_t));

    /* With C code in the program, Go's does not come first. */
    if (!address && text && !elf_file_section(file, ".eh_frame"))
        return text->header.sh_addr;
    return address;
}

struct gopclntab *gopclntab_new(struct elf_file *file)
{
    const struct elf_section *section =
        elf_file_section(file, ".gopclntab") ?: elf_file_section(file, ".data.rel.ro.gopclntab");
    struct gopclntab table = {.image = file->image};

    if (section ? !read_header(&table, section->header.sh_offset)
                : !elf_file_section(file, ".go.buildinfo") || !search_header(&table, file))
        return NULL;
    if (table.place_size == 8)
        return duplicate(&table, sizeof(table));
    if (!table.text)
        table.text = find_text(file, table.header);
    return table.text ? duplicate(&table, sizeof(table)) : NULL;
}

void gopclntab_free(struct gopclntab *table)
{
    free(table);
}

/* Pairs of varints: a zigzag change of the value, and for how many instructions it then holds. */
static int64_t value_at(const struct gopclntab *table, uint32_t steps_offset, uint64_t depth)
{
    uint64_t offset = table->steps + steps_offset, reached = 0;
    struct cursor steps =
        image_load(table->image, offset, MIN(MAX_STEPS_SIZE, image_size(table->image) - offset));

    for (int64_t value = -1; steps_offset != 0;) {
        uint32_t change = cursor_uleb(&steps);

        if (steps.failed || (change == 0 && reached > 0))
            break;
        value += change & 1 ? ~(int64_t)(change >> 1) : (int64_t)(change >> 1);
        reached += cursor_uleb(&steps) * table->instruction_size;
        if (depth < reached)
            return value;
    }
    return -1;
}

/* The offset of the record of the function at `place` in the code, or 0. */
static uint32_t search(const struct gopclntab *table, uint64_t place)
{
    size_t size = table->place_size;

    /* Pairs of a start and an offset, and then the end of the last function. */
    for (uint64_t low = 0, high = table->function_count; low < high;) {
        uint64_t middle = (low + high) / 2;
        struct cursor pair =
            image_load(table->image, table->functions + 2 * size * middle, 3 * size);
        uint64_t start = cursor_number(&pair, size), record = cursor_number(&pair, size);
        uint64_t end = cursor_number(&pair, size);

        if (place < start)
            high = middle;
        else if (place >= end)
            low = middle + 1;
        else
            return record;
    }
    return 0;
}

bool gopclntab_find(struct gopclntab *table, uint64_t address, struct go_function *function)
{
    uint32_t offset = table ? search(table, address - table->text) : 0;

    if (!offset)
        return false;

    struct cursor record = image_load(table->image, table->records + offset, 44);
    uint64_t start = cursor_number(&record, table->place_size);
    uint64_t name = table->names + cursor_u32(&record);

    cursor_take(&record, 8);

    uint32_t frame_sizes = cursor_u32(&record);

    cursor_seek(&record, table->magic == MAGIC_1_18 ? 37 : 41);

    uint8_t flags = table->magic == MAGIC_1_2 ? 0 : cursor_u8(&record); /* 0 in 1.16 too */

    *function = (struct go_function){
        .name = image_string(table->image, name, image_size(table->image) - name),
        .frame_size = value_at(table, frame_sizes, address - table->text - start),
        .is_outermost = flags & FLAG_TOP_FRAME,
        .switches_stacks = flags & FLAG_SP_WRITE,
    };
    return !record.failed && function->name;
}
