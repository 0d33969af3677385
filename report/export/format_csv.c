/* The rows, quoted as RFC 4180 says. */
#include "report/export/formats.h"
#include "report/export/records.h"

#include <string.h>

static void write_string(const char *text, FILE *out)
{
    /* A spreadsheet runs a cell that starts like a formula. An apostrophe keeps it text. */
    char first = text[strspn(text, " ")];
    bool looks_like_formula = first && strchr("=+-@", first);

    /* In some locales a semicolon divides cells, so it is quoted too. */
    if (!looks_like_formula && !strpbrk(text, "\",;")) {
        fputs(text, out);
        return;
    }
    fputs(looks_like_formula ? "\"'" : "\"", out);
    for (; *text; text++) {
        if (*text == '"')
            putc('"', out);
        putc(*text, out);
    }
    putc('"', out);
}

static void write_value(const json_t *value, FILE *out)
{
    if (json_is_string(value))
        write_string(json_string_value(value), out);
    else if (json_is_integer(value))
        fprintf(out, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
    else if (json_is_real(value))
        fprintf(out, "%.6f", json_real_value(value));
    else if (json_is_boolean(value))
        fputs(json_is_true(value) ? "true" : "false", out);
}

/* A list has no cell. */
static void write_line(json_t *row, bool is_heading, FILE *out)
{
    for (void *cell = json_object_iter(row); cell; cell = json_object_iter_next(row, cell)) {
        if (json_is_array(json_object_iter_value(cell)))
            continue;
        if (cell != json_object_iter(row))
            putc(',', out);
        if (is_heading)
            write_string(json_object_iter_key(cell), out);
        else
            write_value(json_object_iter_value(cell), out);
    }
    putc('\n', out);
}

void write_csv(const struct view *view, FILE *out)
{
    AUTO(overview) struct overview overview = overview_of(view);
    json_auto_t *heading = records_blank_row(view, &overview);
    json_auto_t *rows = records_rows(view, &overview);

    write_line(heading, true, out);
    for (size_t i = 0; i < json_array_size(rows) && !ferror(out); i++)
        write_line(json_array_get(rows, i), false, out);
}
