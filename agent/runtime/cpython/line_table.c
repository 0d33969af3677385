#include "agent/runtime/cpython/line_table.h"

#define CODE_UNIT 2
#define NO_LINE (-128)
#define STARTS_ENTRY 0x80

/* Pairs of steps, in the bytecode and in the lines. */
static uint32_t line_by_steps(struct cursor table, uint32_t line, uint64_t offset)
{
    for (uint64_t start = 0; (start += cursor_u8(&table)) <= offset && !table.failed;)
        line += (int8_t)cursor_u8(&table);
    return line;
}

/* Pairs of a length of bytecode, and the step to its line. */
static uint32_t line_by_ranges(struct cursor table, uint32_t line, uint64_t offset)
{
    for (uint64_t end = 0; end <= offset && !table.failed;) {
        end += cursor_u8(&table);

        int8_t step = (int8_t)cursor_u8(&table);

        line += step == NO_LINE ? 0 : step;
    }
    return line;
}

/* Six bits to a byte, low ones first. The lowest of all is the sign. */
static uint32_t read_signed(struct cursor *table)
{
    uint32_t number = 0;

    for (unsigned shift = 0, byte = 0x40; byte & 0x40 && shift < 32; shift += 6) {
        byte = cursor_u8(table);
        number |= (byte & 0x3f) << shift;
    }
    return number % 2 ? -(number / 2) : number / 2;
}

/* An entry's first byte has its form and the length of its bytecode. Most of the rest is columns.
 */
static uint32_t line_by_locations(struct cursor table, uint32_t line, uint64_t offset)
{
    for (uint64_t end = 0; end <= offset && !table.failed;) {
        unsigned first = cursor_u8(&table), form = first >> 3 & 15;

        if (!(first & STARTS_ENTRY))
            continue;
        end += (uint64_t)((first & 7) + 1) * CODE_UNIT;
        if (form >= 10 && form <= 12)
            line += form - 10;
        else if (form == 13 || form == 14)
            line += read_signed(&table);
    }
    return line;
}

uint32_t python_line_at(struct cursor table, unsigned minor, uint32_t first_line, uint32_t position)
{
    if (minor <= 9)
        return line_by_steps(table, first_line, position);
    if (minor == 10)
        return line_by_ranges(table, first_line, (uint64_t)position * CODE_UNIT);
    return line_by_locations(table, first_line, position);
}
