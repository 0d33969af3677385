/* /tmp/perf-PID.map has lines of "START SIZE NAME", with the numbers in hex, and no times. */
#include "agent/symbols/jit_format.h"

#include <ctype.h>

#define USUAL_LINE_SIZE 512

static bool parse_hex(struct cursor *line, uint64_t *number)
{
    const uint8_t *at = line->bytes + line->at, *end = line->bytes + line->size;

    if (end - at > 2 && at[0] == '0' && (at[1] | ' ') == 'x')
        at += 2;

    const uint8_t *digits = at;

    for (*number = 0; at < end && isxdigit(*at) && *number >> 60 == 0; at++)
        *number = *number << 4 | (*at <= '9' ? *at - '0' : (*at | ' ') - 'a' + 10);

    const uint8_t *blanks = at;

    while (at < end && isblank(*at))
        at++;
    line->at = at - line->bytes;
    return digits < blanks && blanks < at;
}

static bool parse_line(struct cursor line, struct jit_record *record)
{
    while (line.size && isspace(line.bytes[line.size - 1]))
        line.size--;
    if (!line.size || !parse_hex(&line, &record->start) || !parse_hex(&line, &record->size))
        return false;
    record->name = cursor_slice(&line, cursor_left(&line));
    return true;
}

/*
 * A last line without its newline is still being written, so it is not taken. Of one that is longer
 * than any name, `line` is empty.
 */
static bool take_line(struct jit_reader *reader, struct cursor *line)
{
    for (uint64_t at = reader->at, size = USUAL_LINE_SIZE;; size = JIT_NAME_LIMIT) {
        struct cursor ahead = jit_reader_peek(reader, at, size);
        const uint8_t *newline = ahead.size ? memchr(ahead.bytes, '\n', ahead.size) : NULL;

        if (newline) {
            *line = cursor_over(ahead.bytes, at == reader->at ? newline - ahead.bytes : 0);
            reader->at = at + (newline - ahead.bytes) + 1;
            return true;
        }
        if (ahead.size < size) {
            reader->at = at;
            return false;
        }
        if (size == JIT_NAME_LIMIT)
            at += ahead.size;
    }
}

static bool next(struct jit_reader *reader, struct jit_record *record)
{
    struct cursor line;

    do {
        *record = (struct jit_record){.offset = reader->at};
        if (!take_line(reader, &line))
            return false;
    } while (!parse_line(line, record));
    return true;
}

static void resync(struct jit_reader *reader)
{
    struct cursor rest;

    if (reader->at == 0)
        return;
    reader->at--;
    take_line(reader, &rest);
}

const struct jit_format perf_map_format = {REQUEST_OPEN_PERF_MAP, next, resync, NULL};
