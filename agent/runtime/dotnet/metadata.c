#include "agent/runtime/dotnet/metadata.h"

#include "common/text.h"

#define SIGNATURE 0x424a5342 /* "BSJB" */
#define ROOT_SIZE 256        /* holds the version and the list of streams */
#define BLOB_LIMIT (256 * KIB)
#define TABLE_BITS 64

#define WIDE_STRINGS 1
#define WIDE_GUIDS 2
#define WIDE_BLOBS 4
#define HAS_EXTRA_WORD 0x40

/* A column holds one of these, or a row of the table of that number. */
enum cell_kind {
    U16 = METADATA_TABLES,
    U32,
    STRING,
    GUID,
    BLOB,
    /* A row of any of several tables, with a tag that says which. */
    ANY_TYPE,
    HAS_CONSTANT,
    HAS_ATTRIBUTE,
    HAS_MARSHAL,
    HAS_SECURITY,
    MEMBER_PARENT,
    HAS_SEMANTICS,
    ANY_METHOD,
    FORWARDED,
    IMPLEMENTATION,
    CONSTRUCTOR,
    SCOPE,
    TYPE_OR_METHOD,
    CELL_KINDS
};

#define OF(table) (UINT64_C(1) << TABLE_##table)

static const struct coded_index {
    unsigned tag_bits;
    uint64_t tables;
} coded_indexes[CELL_KINDS] = {
    [ANY_TYPE] = {2, OF(TYPE) | OF(TYPE_REF) | OF(TYPE_SPEC)},
    [HAS_CONSTANT] = {2, OF(FIELD) | OF(PARAM) | OF(PROPERTY)},
    [HAS_ATTRIBUTE] = {5, OF(METHOD) | OF(FIELD) | OF(TYPE_REF) | OF(TYPE) | OF(PARAM) |
                              OF(INTERFACE) | OF(MEMBER_REF) | OF(MODULE) | OF(SECURITY) |
                              OF(PROPERTY) | OF(EVENT) | OF(SIGNATURE) | OF(MODULE_REF) |
                              OF(TYPE_SPEC) | OF(ASSEMBLY) | OF(ASSEMBLY_REF) | OF(FILE) |
                              OF(EXPORTED_TYPE) | OF(RESOURCE) | OF(GENERIC_PARAM) |
                              OF(CONSTRAINT) | OF(METHOD_SPEC)},
    [HAS_MARSHAL] = {1, OF(FIELD) | OF(PARAM)},
    [HAS_SECURITY] = {2, OF(TYPE) | OF(METHOD) | OF(ASSEMBLY)},
    [MEMBER_PARENT] = {3, OF(TYPE) | OF(TYPE_REF) | OF(MODULE_REF) | OF(METHOD) | OF(TYPE_SPEC)},
    [HAS_SEMANTICS] = {1, OF(EVENT) | OF(PROPERTY)},
    [ANY_METHOD] = {1, OF(METHOD) | OF(MEMBER_REF)},
    [FORWARDED] = {1, OF(FIELD) | OF(METHOD)},
    [IMPLEMENTATION] = {2, OF(FILE) | OF(ASSEMBLY_REF) | OF(EXPORTED_TYPE)},
    [CONSTRUCTOR] = {3, OF(METHOD) | OF(MEMBER_REF)},
    [SCOPE] = {2, OF(MODULE) | OF(MODULE_REF) | OF(ASSEMBLY_REF) | OF(TYPE_REF)},
    [TYPE_OR_METHOD] = {1, OF(TYPE) | OF(METHOD)},
};

/* The tables follow each other with no offsets, so the size of every row must be worked out. */
static const uint8_t schema[METADATA_TABLES][METADATA_COLUMN_LIMIT] = {
    [TABLE_MODULE] = {U16, STRING, GUID, GUID, GUID},
    [TABLE_TYPE_REF] = {SCOPE, STRING, STRING},
    [TABLE_TYPE] = {U32, STRING, STRING, ANY_TYPE, TABLE_FIELD, TABLE_METHOD},
    [TABLE_FIELD_POINTER] = {TABLE_FIELD},
    [TABLE_FIELD] = {U16, STRING, BLOB},
    [TABLE_METHOD_POINTER] = {TABLE_METHOD},
    [TABLE_METHOD] = {U32, U16, U16, STRING, BLOB, TABLE_PARAM},
    [TABLE_PARAM_POINTER] = {TABLE_PARAM},
    [TABLE_PARAM] = {U16, U16, STRING},
    [TABLE_INTERFACE] = {TABLE_TYPE, ANY_TYPE},
    [TABLE_MEMBER_REF] = {MEMBER_PARENT, STRING, BLOB},
    [TABLE_CONSTANT] = {U16, HAS_CONSTANT, BLOB},
    [TABLE_ATTRIBUTE] = {HAS_ATTRIBUTE, CONSTRUCTOR, BLOB},
    [TABLE_MARSHAL] = {HAS_MARSHAL, BLOB},
    [TABLE_SECURITY] = {U16, HAS_SECURITY, BLOB},
    [TABLE_CLASS_LAYOUT] = {U16, U32, TABLE_TYPE},
    [TABLE_FIELD_LAYOUT] = {U32, TABLE_FIELD},
    [TABLE_SIGNATURE] = {BLOB},
    [TABLE_EVENT_MAP] = {TABLE_TYPE, TABLE_EVENT},
    [TABLE_EVENT_POINTER] = {TABLE_EVENT},
    [TABLE_EVENT] = {U16, STRING, ANY_TYPE},
    [TABLE_PROPERTY_MAP] = {TABLE_TYPE, TABLE_PROPERTY},
    [TABLE_PROPERTY_POINTER] = {TABLE_PROPERTY},
    [TABLE_PROPERTY] = {U16, STRING, BLOB},
    [TABLE_SEMANTICS] = {U16, TABLE_METHOD, HAS_SEMANTICS},
    [TABLE_METHOD_IMPL] = {TABLE_TYPE, ANY_METHOD, ANY_METHOD},
    [TABLE_MODULE_REF] = {STRING},
    [TABLE_TYPE_SPEC] = {BLOB},
    [TABLE_IMPORT] = {U16, FORWARDED, STRING, TABLE_MODULE_REF},
    [TABLE_FIELD_ADDRESS] = {U32, TABLE_FIELD},
    [TABLE_EDIT_LOG] = {U32, U32},
    [TABLE_EDIT_MAP] = {U32},
    [TABLE_ASSEMBLY] = {U32, U16, U16, U16, U16, U32, BLOB, STRING, STRING},
    [TABLE_PROCESSOR] = {U32},
    [TABLE_SYSTEM] = {U32, U32, U32},
    [TABLE_ASSEMBLY_REF] = {U16, U16, U16, U16, U32, BLOB, STRING, STRING, BLOB},
    [TABLE_REF_PROCESSOR] = {U32, TABLE_ASSEMBLY_REF},
    [TABLE_REF_SYSTEM] = {U32, U32, U32, TABLE_ASSEMBLY_REF},
    [TABLE_FILE] = {U32, STRING, BLOB},
    [TABLE_EXPORTED_TYPE] = {U32, U32, STRING, STRING, IMPLEMENTATION},
    [TABLE_RESOURCE] = {U32, U32, STRING, IMPLEMENTATION},
    [TABLE_NESTED_TYPE] = {TABLE_TYPE, TABLE_TYPE},
    [TABLE_GENERIC_PARAM] = {U16, U16, TYPE_OR_METHOD, STRING},
    [TABLE_METHOD_SPEC] = {ANY_METHOD, BLOB},
    [TABLE_CONSTRAINT] = {TABLE_GENERIC_PARAM, ANY_TYPE},
    [TABLE_DOCUMENT] = {BLOB, GUID, BLOB, GUID},
    [TABLE_METHOD_LINES] = {TABLE_DOCUMENT, BLOB},
};

static bool is_wide(const struct metadata *metadata, uint8_t kind, uint8_t heap_flags)
{
    static const uint8_t flags[CELL_KINDS] = {
        [STRING] = WIDE_STRINGS, [GUID] = WIDE_GUIDS, [BLOB] = WIDE_BLOBS};
    struct coded_index index =
        kind < METADATA_TABLES ? (struct coded_index){0, UINT64_C(1) << kind} : coded_indexes[kind];

    for (size_t table = 0; table < METADATA_TABLES; table++)
        if (index.tables >> table & 1 && metadata->tables[table].count >> (16 - index.tag_bits))
            return true;
    return kind == U32 || heap_flags & flags[kind];
}

static uint8_t row_size(const struct metadata_rows *rows)
{
    return rows->offsets[METADATA_COLUMN_LIMIT];
}

static bool read_tables(struct metadata *metadata, struct range stream)
{
    uint8_t room[24 + 4 * TABLE_BITS];
    struct cursor header = cursor_over(room, MIN(sizeof(room), stream.end - stream.start));

    if (!byte_source_read(metadata->source, stream.start, room, header.size))
        return false;

    uint8_t heap_flags = cursor_u64(&header) >> 48;
    uint64_t present = cursor_u64(&header);

    cursor_u64(&header); /* which are sorted */
    for (size_t table = 0; table < TABLE_BITS; table++) {
        uint32_t count = present >> table & 1 ? cursor_u32(&header) : 0;

        if (table < METADATA_TABLES)
            metadata->tables[table].count = count;
    }

    uint64_t next = stream.start + header.at + (heap_flags & HAS_EXTRA_WORD ? 4 : 0);

    for (size_t table = 0; table < METADATA_TABLES; table++) {
        struct metadata_rows *rows = &metadata->tables[table];

        for (size_t i = 0; i < METADATA_COLUMN_LIMIT; i++)
            rows->offsets[i + 1] =
                rows->offsets[i] + (!schema[table][i]                                 ? 0
                                    : is_wide(metadata, schema[table][i], heap_flags) ? 4
                                                                                      : 2);
        rows->start = next;
        next += (uint64_t)rows->count * row_size(rows);
    }
    /* With pointers, a type's methods are not in a row. No compiler writes those. */
    return !header.failed && next <= stream.end && !metadata->tables[TABLE_METHOD_POINTER].count;
}

bool metadata_open(struct metadata *metadata, struct byte_source source, uint64_t root)
{
    uint8_t room[ROOT_SIZE];
    struct cursor header =
        cursor_over(room, source.file ? MIN(sizeof(room), image_size(source.file)) : sizeof(room));
    struct range tables = {0};

    *metadata = (struct metadata){.source = source};
    if (!byte_source_read(source, root, room, header.size) || cursor_u32(&header) != SIGNATURE)
        return false;
    cursor_u64(&header);
    cursor_take(&header, cursor_u32(&header)); /* the version */
    for (uint32_t count = cursor_u32(&header) >> 16; count > 0 && !header.failed; count--) {
        struct range stream = {.start = root + cursor_u32(&header)};

        stream.end = stream.start + cursor_u32(&header);

        const char *name = cursor_string(&header);

        cursor_seek(&header, roundup(header.at, 4));
        if (text_equal(name, "#~") || text_equal(name, "#-"))
            tables = stream;
        else if (text_equal(name, "#Strings"))
            metadata->strings = stream;
        else if (text_equal(name, "#Blob"))
            metadata->blobs = stream;
        else if (text_equal(name, "#GUID"))
            metadata->guids = stream;
        else if (text_equal(name, "#Pdb"))
            metadata->pdb = stream;
    }
    return !header.failed && read_tables(metadata, tables);
}

static struct sorted_rows rows_by(const struct metadata *metadata, struct metadata_column column)
{
    const struct metadata_rows *rows = &metadata->tables[column.table];
    const uint8_t *offset = &rows->offsets[column.number];

    return (struct sorted_rows){metadata->source, rows->start, rows->count,
                                row_size(rows),   offset[0],   offset[1] - offset[0]};
}

uint32_t metadata_cell(struct metadata *metadata, struct metadata_column column, uint32_t row)
{
    struct sorted_rows rows = rows_by(metadata, column);
    uint32_t cell = 0;

    metadata->has_failed |=
        !row || row > rows.count ||
        !byte_source_read(rows.source, rows.start + (uint64_t)(row - 1) * rows.size + rows.key_at,
                          &cell, rows.key_size);
    return cell;
}

uint32_t metadata_find(struct metadata *metadata, struct metadata_column column, uint32_t value)
{
    struct sorted_rows rows = rows_by(metadata, column);
    uint32_t row = 0;

    metadata->has_failed |= !sorted_rows_count_up_to(&rows, value, &row);
    return row;
}

/* Up to `size` bytes. Returns how many. */
static size_t read_heap(struct metadata *metadata, struct range heap, uint64_t offset, void *into,
                        size_t size)
{
    bool is_inside = offset < heap.end - heap.start;

    size = is_inside ? MIN(size, heap.end - heap.start - offset) : 0;
    metadata->has_failed |=
        !is_inside || !byte_source_read(metadata->source, heap.start + offset, into, size);
    return size;
}

void metadata_text(struct metadata *metadata, struct metadata_column column, uint32_t row,
                   char *text, size_t size)
{
    text[read_heap(metadata, metadata->strings, metadata_cell(metadata, column, row), text,
                   size - 1)] = '\0';
}

struct cursor metadata_blob(struct metadata *metadata, uint32_t offset, struct buffer *room)
{
    uint8_t start[4];
    struct cursor prefix =
        cursor_over(start, read_heap(metadata, metadata->blobs, offset, start, sizeof(start)));
    uint32_t size = blob_unsigned(&prefix);

    room->size = 0;
    if (size && size <= BLOB_LIMIT)
        room->size = read_heap(metadata, metadata->blobs, offset + prefix.at,
                               buffer_reserve(room, size), size);
    metadata->has_failed |= room->size != size;
    return cursor_over(room->bytes, room->size);
}

/* The highest bits of the first byte tell whether it has one, two or four. */
static uint32_t read_number(struct cursor *blob, unsigned *bits)
{
    uint32_t number = cursor_u8(blob);

    *bits = number < 0x80 ? 7 : number < 0xc0 ? 14 : 29;
    for (unsigned more = *bits / 8; more > 0; more--)
        number = number << 8 | cursor_u8(blob);
    return number & ((1U << *bits) - 1);
}

uint32_t blob_unsigned(struct cursor *blob)
{
    return read_number(blob, &(unsigned){0});
}

int32_t blob_signed(struct cursor *blob)
{
    unsigned bits;
    uint32_t rotated = read_number(blob, &bits);

    return (int32_t)(rotated >> 1) - (rotated & 1 ? 1 << (bits - 1) : 0);
}
