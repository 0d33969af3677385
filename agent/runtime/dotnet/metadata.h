/* The tables and heaps of ECMA-335, as an assembly and a portable PDB both have them. */
#pragma once

#include "agent/elf/address_range.h"
#include "agent/runtime/dotnet/sorted_rows.h"

enum metadata_table {
    TABLE_MODULE,
    TABLE_TYPE_REF,
    TABLE_TYPE,
    TABLE_FIELD_POINTER,
    TABLE_FIELD,
    TABLE_METHOD_POINTER,
    TABLE_METHOD,
    TABLE_PARAM_POINTER,
    TABLE_PARAM,
    TABLE_INTERFACE,
    TABLE_MEMBER_REF,
    TABLE_CONSTANT,
    TABLE_ATTRIBUTE,
    TABLE_MARSHAL,
    TABLE_SECURITY,
    TABLE_CLASS_LAYOUT,
    TABLE_FIELD_LAYOUT,
    TABLE_SIGNATURE,
    TABLE_EVENT_MAP,
    TABLE_EVENT_POINTER,
    TABLE_EVENT,
    TABLE_PROPERTY_MAP,
    TABLE_PROPERTY_POINTER,
    TABLE_PROPERTY,
    TABLE_SEMANTICS,
    TABLE_METHOD_IMPL,
    TABLE_MODULE_REF,
    TABLE_TYPE_SPEC,
    TABLE_IMPORT,
    TABLE_FIELD_ADDRESS,
    TABLE_EDIT_LOG,
    TABLE_EDIT_MAP,
    TABLE_ASSEMBLY,
    TABLE_PROCESSOR,
    TABLE_SYSTEM,
    TABLE_ASSEMBLY_REF,
    TABLE_REF_PROCESSOR,
    TABLE_REF_SYSTEM,
    TABLE_FILE,
    TABLE_EXPORTED_TYPE,
    TABLE_RESOURCE,
    TABLE_NESTED_TYPE,
    TABLE_GENERIC_PARAM,
    TABLE_METHOD_SPEC,
    TABLE_CONSTRAINT,
    TABLE_DOCUMENT = 0x30,
    TABLE_METHOD_LINES,
    METADATA_TABLES
};

#define METADATA_COLUMN_LIMIT 9

struct metadata_column {
    enum metadata_table table;
    unsigned number;
};

#define MODULE_NAME ((struct metadata_column){TABLE_MODULE, 1})
#define TYPE_NAME ((struct metadata_column){TABLE_TYPE, 1})
#define TYPE_NAMESPACE ((struct metadata_column){TABLE_TYPE, 2})
#define TYPE_FIRST_METHOD ((struct metadata_column){TABLE_TYPE, 5})
#define METHOD_NAME ((struct metadata_column){TABLE_METHOD, 3})
#define NESTED_TYPE ((struct metadata_column){TABLE_NESTED_TYPE, 0})
#define ENCLOSING_TYPE ((struct metadata_column){TABLE_NESTED_TYPE, 1})
#define GENERIC_PARAM_NUMBER ((struct metadata_column){TABLE_GENERIC_PARAM, 0})
#define GENERIC_PARAM_OWNER ((struct metadata_column){TABLE_GENERIC_PARAM, 2})
#define GENERIC_PARAM_NAME ((struct metadata_column){TABLE_GENERIC_PARAM, 3})
#define DOCUMENT_NAME ((struct metadata_column){TABLE_DOCUMENT, 0})
#define METHOD_DOCUMENT ((struct metadata_column){TABLE_METHOD_LINES, 0})
#define METHOD_POINTS ((struct metadata_column){TABLE_METHOD_LINES, 1})

struct metadata {
    struct byte_source source;
    struct range strings, blobs, guids, pdb;
    struct metadata_rows {
        uint64_t start;
        uint32_t count;
        uint8_t offsets[METADATA_COLUMN_LIMIT + 1]; /* the last is a row's size */
    } tables[METADATA_TABLES];
    bool has_failed; /* by a read of something that is not there; it stays until it is cleared */
};

/* Reads only the headers, at `root`. */
bool metadata_open(struct metadata *metadata, struct byte_source source, uint64_t root);

/* Rows count from 1. */
uint32_t metadata_cell(struct metadata *metadata, struct metadata_column column, uint32_t row);
/* The last row with at most `value`, in a column that is sorted; or 0. */
uint32_t metadata_find(struct metadata *metadata, struct metadata_column column, uint32_t value);
/* The string that a cell names, cut to fit. */
void metadata_text(struct metadata *metadata, struct metadata_column column, uint32_t row,
                   char *text, size_t size);
/* Replaces the contents of `room`. */
struct cursor metadata_blob(struct metadata *metadata, uint32_t offset, struct buffer *room);

/* The compressed numbers of blobs. */
uint32_t blob_unsigned(struct cursor *blob);
int32_t blob_signed(struct cursor *blob);
