#include "common/cli/table.h"

#include "common/buffer.h"
#include "common/text.h"
#include "common/utf8.h"

#include <stdarg.h>
#include <string.h>

#define GAP 2
#define ELLIPSIS "..."
#define NARROWEST_NAME 4
#define READABLE_NAME 14
/* Where nothing is cut, a longer name pushes its own row out, and not every row. */
#define WIDEST_PADDING 60
#define DEEPEST_NESTING 3

static void put_styled(const struct text_page *page, enum style style, const char *text,
                       size_t size)
{
    static const char *const codes[] = {
        [STYLE_STRONG] = "1",  [STYLE_FAINT] = "2",    [STYLE_BAR] = "36",
        [STYLE_KERNEL] = "35", [STYLE_WARNING] = "33",
    };

    if (page->has_color && style != STYLE_PLAIN && size)
        fprintf(page->out, "\033[%sm%.*s\033[0m", codes[style], (int)size, text);
    else
        fwrite(text, 1, size, page->out);
}

void page_paragraph(const struct text_page *page, const char *title, enum style style,
                    const char *format, ...)
{
    AUTO_FREE char *raw = NULL;
    va_list arguments;

    va_start(arguments, format);
    if (vasprintf(&raw, format, arguments) < 0)
        raw = NULL;
    va_end(arguments);

    AUTO_FREE char *text = text_printable(must_have(raw));
    const char *at = text;

    do {
        /* An item of a list goes on under its text. */
        int indent =
            (title ? PARAGRAPH_INDENT : 0) + (at > text && text_starts_with(text, "- ") ? 2 : 0);
        size_t size =
            utf8_head_size(at, MAX(page->width, (size_t)indent + NARROWEST_NAME) - indent);
        const char *space = at[size] ? memrchr(at, ' ', size + 1) : NULL;
        const char *lead = title && at == text ? title : "";

        size = space && space > at ? (size_t)(space - at) : size;
        put_styled(page, STYLE_FAINT, lead, strlen(lead));
        fprintf(page->out, "%*s", indent - (int)strlen(lead), "");
        put_styled(page, style, at, size);
        putc('\n', page->out);
        at += size + strspn(at + size, " ");
    } while (*at);
}

/* Whether the character at `at` is part of a name like "operator<<", or of "->". */
static bool is_operator(const char *name, const char *at)
{
    static const char word[] = "operator";
    size_t size = strlen(word);

    if (at > name && at[-1] == '-')
        return true;
    if (at > name && at[-1] == *at)
        at--;
    return (size_t)(at - name) >= size && strncmp(at - size, word, size) == 0;
}

/* Empties the brackets that are nested deeper than `kept`: "map<int, list<...>>::at(int)". */
static void elide(const char *name, int kept, struct buffer *into)
{
    size_t opened_at = 0;
    int depth = 0;

    into->size = 0;
    for (const char *at = name; *at; at++) {
        /* A Rust name may start with its type in brackets, which is not an argument. */
        bool is_bracket =
            at > name && strchr("<>()", *at) && (strchr("()", *at) || !is_operator(name, at));

        if (is_bracket && strchr(">)", *at) && depth && --depth == kept &&
            into->size - opened_at > strlen(ELLIPSIS)) {
            into->size = opened_at;
            buffer_append(into, ELLIPSIS, strlen(ELLIPSIS));
        }
        buffer_append(into, at, 1);
        if (is_bracket && strchr("<(", *at) && depth++ == kept)
            opened_at = into->size;
    }
}

/* What tells functions apart is mostly at their end: a method's name, or an address. */
static char *cut(const char *text, const struct table_column *column)
{
    static const size_t fifths_from_start[] = {[COLUMN_NAME] = 5, [COLUMN_FUNCTION] = 2};
    size_t room = column->width - strlen(ELLIPSIS);
    size_t head_width = room * fifths_from_start[column->kind] / 5;
    const char *tail = utf8_tail(text, room - head_width);

    return text_format("%.*s" ELLIPSIS "%s", (int)utf8_head_size(text, head_width), text, tail);
}

/* The caller owns the result. */
static char *shorten(const char *text, const struct table_column *column)
{
    AUTO(buffer) struct buffer elided = {0};
    const char *fitted = text;

    for (int kept = DEEPEST_NESTING;
         kept >= 0 && column->kind == COLUMN_FUNCTION && utf8_width(fitted) > column->width;
         kept--) {
        elide(text, kept, &elided);
        fitted = buffer_text(&elided);
    }
    return utf8_width(fitted) <= column->width ? text_copy(fitted) : cut(fitted, column);
}

void table_add_cell(struct table *table, enum style style, const char *text)
{
    struct table_column *column = &table->columns.items[table->cells.count % table->columns.count];
    struct table_cell cell = {text_printable(text), style};

    column->width = MAX(column->width, utf8_width(cell.text));
    ARRAY_PUSH(&table->cells, cell);
}

void table_add_column(struct table *table, const char *title, enum column_kind kind,
                      size_t least_width)
{
    ARRAY_PUSH(&table->columns, (struct table_column){.kind = kind, .width = least_width});
    table_add_cell(table, STYLE_FAINT, title);
}

void table_make_optional(struct table *table)
{
    table->columns.items[table->columns.count - 1].is_optional = true;
}

static size_t readable_width(const struct table_column *column)
{
    return GAP + (column->kind < COLUMN_NAME ? column->width : MIN(column->width, READABLE_NAME));
}

static void drop_columns(struct table *table, size_t room)
{
    size_t needed = 0;

    ARRAY_EACH (column, &table->columns)
        needed += readable_width(column);
    for (size_t i = table->columns.count; i-- > 0 && needed > room;) {
        struct table_column *column = &table->columns.items[i];

        column->is_dropped = column->is_optional;
        needed -= column->is_dropped ? readable_width(column) : 0;
    }
}

/* A function or a line may stay twice as wide as any other name. */
static size_t slack(const struct table_column *column)
{
    if (column->is_dropped || column->kind < COLUMN_NAME || column->width <= NARROWEST_NAME)
        return 0;
    return column->kind == COLUMN_NAME ? 2 * column->width : column->width;
}

static void fit_columns(struct table *table, size_t room)
{
    size_t needed = 0;

    ARRAY_EACH (column, &table->columns) {
        column->width = MIN(column->width, room == SIZE_MAX ? WIDEST_PADDING : MAX(room, 32));
        needed += column->is_dropped ? 0 : GAP + column->width;
    }
    for (; needed > room; needed--) {
        struct table_column *widest = table->columns.items;

        ARRAY_EACH (column, &table->columns)
            widest = slack(column) > slack(widest) ? column : widest;
        if (!slack(widest))
            return;
        widest->width--;
    }
}

static void print_row(const struct table *table, const struct table_cell *cells,
                      const struct text_page *page)
{
    size_t spaces = 0; /* held back, so that no line ends in them */

    for (size_t i = 0; i < table->columns.count; i++) {
        const struct table_column *column = &table->columns.items[i];

        if (column->is_dropped)
            continue;

        AUTO_FREE char *shorter = page->width == SIZE_MAX ? NULL : shorten(cells[i].text, column);
        const char *text = shorter ?: cells[i].text;
        size_t padding = column->width - MIN(utf8_width(text), column->width);

        spaces += GAP + (column->kind == COLUMN_NUMBER ? padding : 0);
        if (*text) {
            fprintf(page->out, "%*s", (int)spaces, "");
            put_styled(page, cells[i].style, text, strlen(text));
            spaces = 0;
        }
        spaces += column->kind == COLUMN_NUMBER ? 0 : padding;
    }
    putc('\n', page->out);
}

void table_print(struct table *table, const struct text_page *page)
{
    drop_columns(table, page->width);
    fit_columns(table, page->width);
    for (size_t at = 0; at < table->cells.count && !ferror(page->out); at += table->columns.count)
        print_row(table, &table->cells.items[at], page);
}

/* Keeps the key columns, and as many from `first` on as fit. Returns the next. */
static size_t keep_block(struct table *table, size_t key_count, size_t first, size_t room)
{
    size_t needed = 0, end = first;

    for (size_t i = 0; i < table->columns.count; i++) {
        struct table_column *column = &table->columns.items[i];
        bool is_next = i == end && (i == first || needed + GAP + column->width <= room);

        column->is_dropped = i >= key_count && !is_next;
        needed += column->is_dropped ? 0 : GAP + column->width;
        end += is_next;
    }
    return end;
}

void table_print_in_blocks(struct table *table, const struct text_page *page, size_t key_count,
                           bool continues)
{
    size_t count = table->columns.count;

    for (size_t first = key_count, end; first < count; first = end) {
        end = keep_block(table, key_count, first, page->width);

        bool has_titles = !continues || first > key_count || end < count;

        if (has_titles)
            putc('\n', page->out);
        for (size_t at = has_titles ? 0 : count; at < table->cells.count; at += count)
            print_row(table, &table->cells.items[at], page);
    }
}

void table_release(struct table *table)
{
    ARRAY_EACH (cell, &table->cells)
        free(cell->text);
    ARRAY_RELEASE(&table->cells);
    ARRAY_RELEASE(&table->columns);
}
