#include "agent/runtime/dotnet/lines.h"

#include "agent/runtime/dotnet/clr.h"
#include "agent/runtime/dotnet/ready_to_run.h"

#define LINE_LIMIT 16384 /* of one method */
#define PATH_PART_LIMIT 64
#define DOCUMENT_LIMIT 64 /* changes of file within one method */

/* What may come before the bounds of a method that the JIT has compiled. */
#define HAS_PATCHPOINTS 1
#define HAS_INLINING 2
#define PATCHPOINTS_LOCALS_AT(version) ((version) < 10 ? 8 : 16)
#define PATCHPOINTS_REST 24 /* from that count to the offsets that it counts */
#define SIZES_SIZE 24
#define HAS_TWO_BOUNDS UINT32_MAX /* a profiler has rewritten its IL */

#define IL_BIAS 3 /* below it are the marks of an epilogue, a prologue and no IL */
#define IL_PROLOGUE 1
#define FIRST_PACKED_VERSION 10
#define FIRST_PACKED_FORMAT 16

typedef ARRAY(struct source_line) line_list;

struct bit_reader {
    struct cursor bytes;
    uint64_t held;
    unsigned count;
};

/* Up to 32, the lowest first. */
static uint32_t read_bits(struct bit_reader *reader, unsigned count)
{
    for (; reader->count < count; reader->count += 8)
        reader->held |= (uint64_t)cursor_u8(&reader->bytes) << reader->count;

    uint32_t bits = reader->held & ((UINT64_C(1) << count) - 1);

    reader->held >>= count;
    reader->count -= count;
    return bits;
}

/* Three bits in each nibble, the highest first. The fourth says that more follow. */
static uint32_t read_nibbles(struct bit_reader *reader)
{
    uint32_t number = 0, nibble;

    do {
        nibble = read_bits(reader, 4);
        number = number << 3 | (nibble & 7);
    } while (nibble & 8);
    return number;
}

/* A separator, and a blob for each part of the path. */
static uint32_t read_document(struct runtime_process *process, struct metadata *pdb, uint32_t row)
{
    AUTO(buffer) struct buffer room = {0};
    AUTO(buffer) struct buffer part = {0};
    AUTO(buffer) struct buffer path = {0};
    struct cursor parts = metadata_blob(pdb, metadata_cell(pdb, DOCUMENT_NAME, row), &room);
    uint8_t separator = cursor_u8(&parts);

    for (int i = 0; cursor_left(&parts) && i < PATH_PART_LIMIT && path.size < RUNTIME_NAME_LIMIT;
         i++) {
        metadata_blob(pdb, blob_unsigned(&parts), &part);
        if (i && separator)
            buffer_append(&path, separator == '\\' ? "/" : (char *)&separator, 1);
        buffer_append(&path, part.bytes, MIN(part.size, RUNTIME_NAME_LIMIT));
    }
    return source_frames_add_text(process->sources, buffer_text(&path));
}

/* By offsets in IL. Code that the compiler has hidden counts as the line before it. */
static bool read_sequence_points(struct runtime_process *process, struct metadata *pdb,
                                 uint32_t row, line_list *points)
{
    AUTO(buffer) struct buffer room = {0};
    struct source_line point = {0};

    pdb->has_failed = false;

    uint32_t document = metadata_cell(pdb, METHOD_DOCUMENT, row), documents = 0;
    struct cursor records = metadata_blob(pdb, metadata_cell(pdb, METHOD_POINTS, row), &room);

    if (!records.size)
        return false;
    blob_unsigned(&records); /* the signature of its locals */
    point.file = read_document(process, pdb, document ?: blob_unsigned(&records));
    for (bool is_first = true; cursor_left(&records); is_first = false) {
        uint32_t advance = blob_unsigned(&records);

        if (!advance && !is_first) {
            if (++documents > DOCUMENT_LIMIT)
                return false;
            point.file = read_document(process, pdb, blob_unsigned(&records));
            continue;
        }

        uint32_t line_count = blob_unsigned(&records), column_count = blob_unsigned(&records);

        point.offset += advance;
        if (!line_count && !column_count)
            continue;
        point.line += points->count ? (uint32_t)blob_signed(&records) : blob_unsigned(&records);
        blob_unsigned(&records); /* the column */
        ARRAY_PUSH(points, point);
    }
    return points->count && !records.failed && !pdb->has_failed;
}

static uint64_t find_sizes(struct runtime_process *process, const struct code_place *place)
{
    if (place->kind == CODE_PRECOMPILED)
        return ready_to_run_debug_info(process, place);

    uint8_t flags = runtime_number(process, place->debug_info, 1);
    uint64_t at = place->debug_info + 1;

    if (flags & HAS_PATCHPOINTS) {
        at += PATCHPOINTS_LOCALS_AT(clr_of(process)->version);
        at += PATCHPOINTS_REST + 4 * runtime_number(process, at, 4);
    }
    if (flags & HAS_INLINING)
        at += 4 + runtime_number(process, at, 4);
    return flags & ~(HAS_PATCHPOINTS | HAS_INLINING) ? 0 : at;
}

static struct cursor load_bounds(struct runtime_process *process, const struct code_place *place,
                                 struct buffer *room)
{
    uint64_t at = find_sizes(process, place);
    struct bit_reader sizes = {.bytes = runtime_load(process, at, SIZES_SIZE, room)};
    uint32_t size = read_nibbles(&sizes), skipped = 0;

    if (size == HAS_TWO_BOUNDS) { /* and the second are by the IL that the PDB knows */
        skipped = read_nibbles(&sizes);
        size = read_nibbles(&sizes);
    }
    read_nibbles(&sizes); /* of the variables */
    return runtime_load(process, at + sizes.bytes.at + skipped, size, room);
}

/* Each bound is an advance in the machine code, an offset in IL, and flags. */
static bool join_bounds(struct cursor bounds, bool is_packed, struct source_lines points,
                        line_list *lines)
{
    struct bit_reader reader = {.bytes = bounds};
    uint32_t count = read_nibbles(&reader), offset = 0;
    unsigned advance_bits = is_packed ? read_nibbles(&reader) % 32 + 1 : 0;
    unsigned il_bits = is_packed ? read_nibbles(&reader) % 32 + 1 : 0;

    if (is_packed)
        read_bits(&reader, reader.count);
    for (; count > 0 && !reader.bytes.failed && lines->count < LINE_LIMIT; count--) {
        if (is_packed)
            read_bits(&reader, 2);
        offset += is_packed ? read_bits(&reader, advance_bits) : read_nibbles(&reader);

        uint32_t il = is_packed ? read_bits(&reader, il_bits) : read_nibbles(&reader);

        if (!is_packed)
            read_nibbles(&reader);
        if (il < IL_BIAS && il != IL_PROLOGUE)
            continue;

        struct source_line line = source_lines_find(points, il == IL_PROLOGUE ? 0 : il - IL_BIAS);

        line.offset = offset;
        ARRAY_PUSH(lines, line);
    }
    return !count && lines->count && !reader.bytes.failed;
}

struct source_lines source_lines_read(struct runtime_process *process,
                                      const struct managed_method *method,
                                      const struct code_place *place)
{
    AUTO(array) line_list points = {0};
    AUTO(array) line_list lines = {0};
    AUTO(buffer) struct buffer room = {0};
    bool is_packed = place->kind == CODE_PRECOMPILED
                         ? place->format >= FIRST_PACKED_FORMAT
                         : clr_of(process)->version >= FIRST_PACKED_VERSION;

    if (!method->assembly || !method->assembly->pdb ||
        !read_sequence_points(process, method->assembly->pdb, method->row, &points))
        return (struct source_lines){0};
    if (!join_bounds(load_bounds(process, place, &room), is_packed,
                     (struct source_lines){points.items, points.count}, &lines)) {
        lines.count = 0;
        ARRAY_PUSH(&lines, (struct source_line){.file = points.items[0].file});
    }

    struct cursor kept =
        runtime_keep(process, cursor_over(lines.items, lines.count * sizeof(*lines.items)));

    return (struct source_lines){(const struct source_line *)kept.bytes, lines.count};
}

struct source_line source_lines_find(struct source_lines lines, uint32_t offset)
{
    size_t low = 1, high = lines.count;

    while (low < high) {
        size_t middle = (low + high) / 2;

        if (lines.items[middle].offset <= offset)
            low = middle + 1;
        else
            high = middle;
    }
    return lines.items[low - 1];
}
