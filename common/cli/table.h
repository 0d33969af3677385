/* Text that fits a terminal. Everything that is printed through here is escaped. */
#pragma once

#include "common/array.h"

#include <stdio.h>

struct text_page {
    FILE *out;
    size_t width; /* SIZE_MAX if nothing should be cut to fit */
    bool has_color;
};

enum style {
    STYLE_PLAIN,
    STYLE_STRONG,
    STYLE_FAINT,
    STYLE_BAR,
    STYLE_KERNEL,
    STYLE_WARNING,
};

#define PARAGRAPH_INDENT 10

/* Wrapped text. With a title, which may be empty, it hangs at PARAGRAPH_INDENT. */
void page_paragraph(const struct text_page *page, const char *title, enum style style,
                    const char *format, ...) PRINTF_LIKE(4, 5);

enum column_kind {
    COLUMN_NUMBER, /* to the right, and never cut */
    COLUMN_FIXED,
    COLUMN_NAME,     /* cut at its end when there is no room */
    COLUMN_LINE,     /* cut at its start */
    COLUMN_FUNCTION, /* loses its nested arguments, and then its middle */
};

struct table_column {
    enum column_kind kind;
    size_t width;
    bool is_optional, is_dropped;
};

struct table_cell {
    char *text;
    enum style style;
};

/* Starts as all zeros: add the columns, then cells row by row. Can be declared AUTO(table). */
struct table {
    ARRAY(struct table_column) columns;
    ARRAY(struct table_cell) cells;
};

void table_add_column(struct table *table, const char *title, enum column_kind kind,
                      size_t least_width);
/* Lets the column just added go, where it would leave the names too little room. */
void table_make_optional(struct table *table);
void table_add_cell(struct table *table, enum style style, const char *text);
void table_print(struct table *table, const struct text_page *page);
/*
 * For a table of numbers, of which none may go. Columns that do not fit follow in further blocks,
 * each after a blank line and with the first `key_count` columns. If `continues` is set, a table
 * that fits has no blank line and no titles.
 */
void table_print_in_blocks(struct table *table, const struct text_page *page, size_t key_count,
                           bool continues);
void table_release(struct table *table);
#define table_auto table_release
