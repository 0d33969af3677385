#include "report/symbolize/split_dwarf.h"

#include <dwarf.h>

struct split_file {
    Elf *elf;
    struct debug_sections sections;
};

struct split_file *split_file_new(int fd)
{
    AUTO(split_file) struct split_file *file = NEW(struct split_file);

    file->elf = debug_elf_open(fd);
    if (!file->elf || !debug_sections_read(&file->sections, file->elf, ".dwo") ||
        !file->sections.bytes[DEBUG_INFO].size)
        return NULL;
    return TAKE(file);
}

void split_file_free(struct split_file *file)
{
    if (!file)
        return;
    debug_sections_release(&file->sections);
    elf_end(file->elf);
    free(file);
}

bool split_file_is_package(const struct split_file *file)
{
    return file->sections.bytes[DEBUG_CU_INDEX].size;
}

const char *skeleton_file_name(Dwarf_Die *skeleton)
{
    return dwarf_text_of(skeleton, DW_AT_dwo_name) ?: dwarf_text_of(skeleton, DW_AT_GNU_dwo_name);
}

static uint64_t id_of(Dwarf_CU *unit)
{
    uint64_t id = 0;

    dwarf_cu_info(unit, NULL, NULL, NULL, NULL, &id, NULL, NULL);
    return id;
}

static uint64_t item_of(struct cursor table, uint64_t index, size_t size)
{
    cursor_take(&table, index * size);
    return cursor_number(&table, size);
}

static struct cursor rest_of(struct cursor section, uint64_t offset)
{
    cursor_seek(&section, offset);
    return cursor_slice(&section, cursor_left(&section));
}

/* Its row, from 1; or 0. The table is hashed twice, once for the slot and once for the step. */
static uint32_t find_row(struct cursor ids, struct cursor rows, uint64_t slot_count, uint64_t id)
{
    for (uint64_t tried = 0, slot = id; tried < slot_count; tried++, slot += id >> 32 | 1) {
        uint32_t row = item_of(rows, slot % slot_count, 4);

        if (!row || item_of(ids, slot % slot_count, 8) == id)
            return row;
    }
    return 0;
}

/* DEBUG_SECTIONS for one that is not needed. GNU's index for DWARF 4 has the version 2. */
static enum debug_section section_of_column(uint32_t column, uint16_t version)
{
    switch (column) {
    case 1:
        return DEBUG_INFO;
    case 3:
        return DEBUG_ABBREV;
    case 6:
        return DEBUG_STR_OFFSETS;
    default:
        return column == 8 && version >= 5 ? DEBUG_RNGLISTS : DEBUG_SECTIONS;
    }
}

/* Cuts each section of a package down to what one unit has put in it. */
static bool narrow_to_unit(struct cursor bytes[DEBUG_SECTIONS], uint64_t id)
{
    struct cursor index = bytes[DEBUG_CU_INDEX];
    uint16_t version = cursor_u32(&index);
    uint64_t width = cursor_u32(&index), unit_count = cursor_u32(&index);
    uint64_t slot_count = cursor_u32(&index);
    struct cursor ids = cursor_slice(&index, 8 * slot_count);
    struct cursor rows = cursor_slice(&index, 4 * slot_count);
    struct cursor columns = cursor_slice(&index, 4 * width);
    struct cursor offsets = cursor_slice(&index, 4 * width * unit_count);
    struct cursor sizes = cursor_slice(&index, 4 * width * unit_count);
    uint64_t row = index.failed ? 0 : find_row(ids, rows, slot_count, id);

    for (uint64_t i = 0; row && i < width; i++) {
        enum debug_section which = section_of_column(item_of(columns, i, 4), version);

        if (which == DEBUG_SECTIONS)
            continue;
        cursor_seek(&bytes[which], item_of(offsets, (row - 1) * width + i, 4));
        bytes[which] = cursor_slice(&bytes[which], item_of(sizes, (row - 1) * width + i, 4));
    }
    return row;
}

bool split_file_find_unit(const struct split_file *file, Dwarf_Die *skeleton,
                          const struct debug_sections *program, struct dwarf_session *session,
                          Dwarf_Die *unit)
{
    struct debug_sections parts = file->sections;
    uint64_t id = id_of(skeleton->cu);

    if (!id || (split_file_is_package(file) && !narrow_to_unit(parts.bytes, id)))
        return false;
    /* What the linker has to relocate stays in the program. */
    parts.bytes[DEBUG_ADDR] =
        rest_of(program->bytes[DEBUG_ADDR], dwarf_number_of(skeleton, DW_AT_addr_base)
                                                ?: dwarf_number_of(skeleton, DW_AT_GNU_addr_base));
    parts.bytes[DEBUG_RANGES] =
        rest_of(program->bytes[DEBUG_RANGES], dwarf_number_of(skeleton, DW_AT_GNU_ranges_base));
    if (dwarf_session_begin(session, parts.bytes))
        for (Dwarf_CU *each = NULL;
             dwarf_get_units(session->dwarf, each, &each, NULL, NULL, unit, NULL) == 0;)
            if (unit->addr && id_of(each) == id)
                return true;
    dwarf_session_end(session);
    return false;
}
