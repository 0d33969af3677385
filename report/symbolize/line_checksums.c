#include "report/symbolize/line_checksums.h"

#include "report/symbolize/source_map.h"

#include <dwarf.h>

/* From minimum_instruction_length to line_range. */
#define PROGRAM_PARAMETERS_SIZE 5

/* Only these forms may be in the header of a line table. */
static void skip_value(struct cursor *header, uint64_t form, size_t offset_size)
{
    static const uint8_t sizes[] = {
        [DW_FORM_data1] = 1, [DW_FORM_data2] = 2,   [DW_FORM_data4] = 4,
        [DW_FORM_data8] = 8, [DW_FORM_data16] = 16, [DW_FORM_strx1] = 1,
        [DW_FORM_strx2] = 2, [DW_FORM_strx3] = 3,   [DW_FORM_strx4] = 4,
    };

    if (form == DW_FORM_string)
        cursor_string(header);
    else if (form == DW_FORM_udata || form == DW_FORM_strx)
        cursor_uleb(header);
    else if (form == DW_FORM_block)
        cursor_take(header, cursor_uleb(header));
    else if (form == DW_FORM_line_strp || form == DW_FORM_strp || form == DW_FORM_strp_sup)
        cursor_take(header, offset_size);
    else if (form < LENGTH(sizes) && sizes[form])
        cursor_take(header, sizes[form]);
    else
        cursor_fail(header);
}

/* A list of folders or of files: what each entry holds in which form, and then the entries. */
static void read_list(struct cursor *header, size_t offset_size, struct buffer *sums)
{
    unsigned columns = cursor_u8(header);
    struct cursor first_column = *header;

    for (unsigned i = 0; i < 2 * columns; i++)
        cursor_uleb(header);
    for (uint64_t left = cursor_uleb(header); columns && left && !header->failed; left--) {
        struct cursor column = first_column;

        for (unsigned i = 0; i < columns; i++) {
            uint64_t content = cursor_uleb(&column), form = cursor_uleb(&column);

            skip_value(header, form, offset_size);
            if (content == DW_LNCT_MD5 && form == DW_FORM_data16 && !header->failed)
                buffer_append(sums, header->bytes + header->at - SOURCE_CHECKSUM_SIZE,
                              SOURCE_CHECKSUM_SIZE);
        }
    }
}

void line_checksums_read(struct cursor section, uint64_t offset, struct buffer *sums)
{
    size_t before = sums->size;

    cursor_seek(&section, offset);

    bool is_64_bit = cursor_u32(&section) == DWARF3_LENGTH_64_BIT;
    size_t offset_size = is_64_bit ? sizeof(uint64_t) : sizeof(uint32_t);

    cursor_take(&section, is_64_bit ? offset_size : 0);
    if (cursor_u16(&section) != 5)
        return;
    cursor_take(&section, 2); /* the sizes of an address and of a segment selector */

    struct cursor header = cursor_slice(&section, cursor_number(&section, offset_size));

    cursor_take(&header, PROGRAM_PARAMETERS_SIZE);
    cursor_take(&header, cursor_u8(&header) - 1); /* the lengths of the opcodes, from 1 */
    read_list(&header, offset_size, sums);
    read_list(&header, offset_size, sums);
    if (header.failed)
        sums->size = before;
}
