#include "agent/elf/eh_frame.h"

#include <dwarf.h>
#include <elfutils/libdw.h>

#define MAX_ENTRIES (2 * MIB)
#define MAX_ENTRY_SIZE MIB
#define MAX_COMMON_SIZE 512 /* it is read again for each entry that shares it */

struct indexed_entry {
    uint64_t start, offset;
};

struct eh_frame {
    struct elf_file *file; /* or NULL, and then the section is our own */
    bool is_eh_frame;
    Elf_Data section;     /* for .eh_frame, loaded an entry at a time */
    uint64_t file_offset; /* these two for .eh_frame only */
    uint64_t address;

    /* The linker's index from .eh_frame_hdr, or else our own. */
    uint64_t header_address, pairs_offset, pair_count;
    ARRAY(struct indexed_entry) index;
};

/* `base` is the address of the cursor's first byte. */
static uint64_t read_pointer(struct cursor *cursor, uint8_t encoding, uint64_t base)
{
    static const uint8_t sizes[8] = {
        [DW_EH_PE_absptr] = 8, [DW_EH_PE_udata2] = 2, [DW_EH_PE_udata4] = 4, [DW_EH_PE_udata8] = 8};
    uint64_t here = base + cursor->at, value = 0;
    size_t size = sizes[encoding & 7], unused_bits = 64 - 8 * size;
    bool is_signed = encoding & DW_EH_PE_signed;

    if ((encoding & 7) == DW_EH_PE_uleb128)
        value = is_signed ? (uint64_t)cursor_sleb(cursor) : cursor_uleb(cursor);
    else if (size == 0)
        cursor_fail(cursor);
    else if (is_signed)
        value = (int64_t)(cursor_number(cursor, size) << unused_bits) >> unused_bits;
    else
        value = cursor_number(cursor, size);
    return (encoding & 0x70) == DW_EH_PE_pcrel ? here + value : value;
}

/* `next` is set whenever the entry has a length, even if the rest of it makes no sense. */
static bool read_raw(struct eh_frame *table, uint64_t offset, size_t most, Dwarf_CFI_Entry *raw,
                     Dwarf_Off *next)
{
    static const unsigned char native[EI_NIDENT] = {
        [EI_CLASS] = ELFCLASS64, [EI_DATA] = ELFDATA2LSB};
    Elf_Data section = table->section;

    if (offset >= section.d_size)
        return false;
    section.d_size = MIN(section.d_size, offset + most);
    if (table->is_eh_frame && table->file) {
        struct cursor start = image_load(table->file->image, table->file_offset + offset, 4);
        uint64_t size = cursor_u32(&start);

        if (size == 0 || size > most ||
            image_load(table->file->image, table->file_offset + offset, 4 + size).failed)
            return false;
    }
    return dwarf_next_cfi(table->file ? table->file->header.e_ident : native, &section,
                          table->is_eh_frame, offset, next, raw) == 0;
}

/* Returns how the entries that share `common` encode their addresses, or DW_EH_PE_omit. */
static uint8_t read_augmentation(const Dwarf_CIE *common, struct frame_entry *entry)
{
    struct cursor data = cursor_over(common->augmentation_data, common->augmentation_data_size);
    uint8_t encoding = DW_EH_PE_absptr;

    if (common->augmentation[0] != 'z' && common->augmentation[0] != '\0')
        return DW_EH_PE_omit;
    for (const char *letter = common->augmentation; *letter; letter++) {
        if (*letter == 'R')
            encoding = cursor_u8(&data);
        else if (*letter == 'L')
            cursor_take(&data, 1);
        else if (*letter == 'P')
            read_pointer(&data, cursor_u8(&data), 0);
        else if (*letter == 'S')
            entry->is_signal_frame = true;
    }
    return data.failed ? DW_EH_PE_omit : encoding;
}

static bool read_entry(struct eh_frame *table, uint64_t offset, struct frame_entry *entry,
                       Dwarf_Off *next)
{
    Dwarf_CFI_Entry own, shared;
    Dwarf_Off unused;

    if (!read_raw(table, offset, MAX_ENTRY_SIZE, &own, next) || dwarf_cfi_cie_p(&own) ||
        !read_raw(table, own.fde.CIE_pointer, MAX_COMMON_SIZE, &shared, &unused) ||
        !dwarf_cfi_cie_p(&shared))
        return false;

    const Dwarf_CIE *common = &shared.cie;
    struct cursor body = cursor_over(own.fde.start, own.fde.end - own.fde.start);
    uint64_t base = table->address + (own.fde.start - (const uint8_t *)table->section.d_buf);

    if (common->initial_instructions > common->initial_instructions_end ||
        own.fde.start > own.fde.end)
        return false;
    *entry = (struct frame_entry){
        .code_alignment = common->code_alignment_factor,
        .data_alignment = common->data_alignment_factor,
        .return_register = common->return_address_register,
        .common_instructions =
            cursor_over(common->initial_instructions,
                        common->initial_instructions_end - common->initial_instructions),
    };

    uint8_t encoding = read_augmentation(common, entry);

    entry->code.start = read_pointer(&body, encoding, base);
    entry->code.end = entry->code.start + read_pointer(&body, encoding & 0x0f, 0);
    if (common->augmentation[0] == 'z')
        cursor_take(&body, cursor_uleb(&body));
    entry->instructions = cursor_slice(&body, cursor_left(&body));
    return !body.failed;
}

static void build_index(struct eh_frame *table)
{
    for (Dwarf_Off offset = 0, next, seen = 0; seen < MAX_ENTRIES; offset = next, seen++) {
        struct frame_entry entry;

        next = offset;
        /* Entries for functions that the linker dropped start at 0. */
        if (read_entry(table, offset, &entry, &next) && entry.code.start != 0 &&
            entry.code.start < entry.code.end)
            ARRAY_PUSH(&table->index, (struct indexed_entry){entry.code.start, offset});
        if (next <= offset || next >= table->section.d_size)
            break;
    }
    ARRAY_SORT(&table->index, compare_starts);
}

/* Finds .eh_frame, and the index if it has the one form that linkers write. */
static void read_header(struct eh_frame *table, const GElf_Phdr *segment)
{
    struct cursor header =
        image_load(table->file->image, segment->p_offset, MIN(segment->p_filesz, 24));
    uint8_t version = cursor_u8(&header), address_encoding = cursor_u8(&header);
    uint8_t count_encoding = cursor_u8(&header), pair_encoding = cursor_u8(&header);
    uint64_t address = read_pointer(&header, address_encoding, segment->p_vaddr);

    if (header.failed || version != 1)
        return;
    table->address = address;

    uint64_t count = read_pointer(&header, count_encoding, segment->p_vaddr);

    if (header.failed || pair_encoding != (DW_EH_PE_datarel | DW_EH_PE_sdata4) ||
        count > (segment->p_filesz - header.at) / 8)
        return;
    table->header_address = segment->p_vaddr;
    table->pairs_offset = segment->p_offset + header.at;
    table->pair_count = count;
}

struct eh_frame *eh_frame_of_eh_frame(struct elf_file *file)
{
    struct eh_frame table = {.file = file, .is_eh_frame = true};
    const struct elf_section *section = elf_file_section(file, ".eh_frame");

    ARRAY_EACH (segment, &file->segments)
        if (segment->p_type == PT_GNU_EH_FRAME)
            read_header(&table, segment);
    if (section && !table.pair_count)
        table.address = section->header.sh_addr;

    const GElf_Phdr *segment = table.address ? elf_file_segment_at(file, table.address) : NULL;

    if (!segment)
        return NULL;
    table.file_offset = segment->p_offset + (table.address - segment->p_vaddr);
    table.section.d_buf = (void *)image_load(file->image, table.file_offset, 0).bytes;
    if (!table.section.d_buf)
        return NULL;
    table.section.d_size = image_size(file->image) - table.file_offset;
    if (section)
        table.section.d_size = MIN(table.section.d_size, section->header.sh_size);
    if (!table.pair_count)
        build_index(&table);
    return duplicate(&table, sizeof(table));
}

struct eh_frame *eh_frame_of_debug_frame(struct elf_file *file)
{
    Elf_Data *data = elf_file_data(file, elf_file_section(file, ".debug_frame"));

    if (!data)
        return NULL;

    struct eh_frame table = {.file = file, .section = *data};

    build_index(&table);
    return duplicate(&table, sizeof(table));
}

/* Writers differ in how they align it, but a lone entry can only start where the code does. */
struct eh_frame *eh_frame_after_code(struct cursor bytes, struct range code)
{
    struct eh_frame table = {
        .is_eh_frame = true,
        .section = {.d_buf = duplicate(bytes.bytes, bytes.size), .d_size = bytes.size},
        .address = code.start + roundup(code.end - code.start, 8),
    };

    build_index(&table);
    if (table.index.count == 1) {
        table.address += code.start - table.index.items[0].start;
        table.index.items[0].start = code.start;
    }
    return duplicate(&table, sizeof(table));
}

void eh_frame_free(struct eh_frame *table)
{
    if (!table)
        return;
    if (!table->file)
        free(table->section.d_buf);
    ARRAY_RELEASE(&table->index);
    free(table);
}

size_t eh_frame_memory(const struct eh_frame *table)
{
    if (!table)
        return 0;
    return sizeof(*table) + table->index.capacity * sizeof(*table->index.items) +
           (table->file && table->is_eh_frame ? 0 : table->section.d_size);
}

/* The offset of the last entry that starts at or before `address`, or UINT64_MAX. */
static uint64_t search(struct eh_frame *table, uint64_t address, uint64_t *next_start)
{
    size_t started = COUNT_STARTED_BY(&table->index, address);
    uint64_t found = started ? table->index.items[started - 1].offset : UINT64_MAX;

    *next_start = started < table->index.count ? table->index.items[started].start : UINT64_MAX;
    for (uint64_t low = 0, high = table->pair_count; low < high;) {
        uint64_t middle = (low + high) / 2;
        struct cursor pair = image_load(table->file->image, table->pairs_offset + 8 * middle, 8);
        uint64_t start = table->header_address + (int32_t)cursor_u32(&pair);

        if (start <= address) {
            found = table->header_address + (int32_t)cursor_u32(&pair) - table->address;
            low = middle + 1;
        } else {
            *next_start = start;
            high = middle;
        }
    }
    return found;
}

bool eh_frame_find(struct eh_frame *table, uint64_t address, struct frame_entry *entry)
{
    uint64_t unused;

    return table && read_entry(table, search(table, address, &unused), entry, &unused) &&
           range_holds(entry->code, address);
}

struct range eh_frame_gap(struct eh_frame *table, uint64_t address)
{
    struct range gap = {0, UINT64_MAX};
    struct frame_entry before;
    Dwarf_Off unused;

    if (table && read_entry(table, search(table, address, &gap.end), &before, &unused))
        gap.start = before.code.end;
    return gap;
}
