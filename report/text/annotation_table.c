#include "common/text.h"
#include "report/annotate/annotation.h"
#include "report/text/columns.h"

#include <inttypes.h>

static void print_heading(const struct printing *printing, const struct function_listing *listing)
{
    const struct view *view = printing->view;
    struct amount whole = view->annotation->whole;

    page_paragraph(&printing->page, NULL, STYLE_STRONG, "%s in %s: self %s (%s), total %s (%s)",
                   profile_function_name(view->profile, listing->function),
                   view->profile->modules.items[listing->module].name,
                   format_share(amount_share(view, listing->self, whole)).text,
                   format_weight(view, amount_weight(view, listing->self), SIDE_MAIN).text,
                   format_share(amount_share(view, listing->total, whole)).text,
                   format_weight(view, amount_weight(view, listing->total), SIDE_MAIN).text);
    if (listing->file)
        page_paragraph(&printing->page, "Source", STYLE_PLAIN, "%s",
                       listing->source_path ?: listing->file);
    ARRAY_EACH (warning, &listing->warnings)
        page_paragraph(&printing->page, "Warning", STYLE_WARNING, "%s", *warning);
}

static void add_blank_cells(struct table *table, size_t count)
{
    while (count--)
        table_add_cell(table, STYLE_PLAIN, "");
}

static char *place_text(const struct annotated_row *row, bool is_instruction)
{
    if (!row->line)
        return text_copy("-");
    return is_instruction ? text_format("%s:%u", text_basename(row->file), row->line)
                          : text_format("%u", row->line);
}

static void print_rows(const struct printing *printing, const annotated_rows *rows,
                       bool are_instructions)
{
    const struct view *view = printing->view;
    AUTO(table) struct table table = {0};

    add_amount_columns(&table, printing, "Self", "Total");
    table_add_column(&table, "With calls", COLUMN_NUMBER, 0);
    table_make_optional(&table);

    size_t amount_columns = table.columns.count;

    if (are_instructions)
        table_add_column(&table, "Address", COLUMN_NUMBER, 0);
    table_add_column(&table, "Line", are_instructions ? COLUMN_LINE : COLUMN_NUMBER, 0);
    table_add_column(&table, are_instructions ? "Instruction" : "Source", COLUMN_NAME, 0);
    ARRAY_EACH (row, rows) {
        AUTO_FREE char *address = text_format("%" PRIx64, row->address);
        AUTO_FREE char *place = place_text(row, are_instructions);

        if (row->follows_gap) {
            add_blank_cells(&table, table.columns.count - 1);
            table_add_cell(&table, STYLE_FAINT, "...");
        }
        if (row->stack) {
            add_amount_cells(&table, printing, row->self, &row->total, view->annotation->whole);
            add_weight_cell(&table, view, amount_weight(view, row->total), SIDE_MAIN);
        } else {
            add_blank_cells(&table, amount_columns);
        }
        if (are_instructions)
            table_add_cell(&table, STYLE_FAINT, address);
        table_add_cell(&table, STYLE_FAINT, place);
        table_add_cell(&table, row->self.count ? STYLE_STRONG : STYLE_PLAIN, row->text ?: "");
    }
    table_print(&table, &printing->page);
}

void print_annotation(const struct printing *printing)
{
    const struct annotation *annotation = printing->view->annotation;

    ARRAY_EACH (listing, &annotation->listings) {
        if (listing > annotation->listings.items)
            putc('\n', printing->page.out);
        print_heading(printing, listing);
        if (listing->file)
            print_rows(printing, &listing->lines, false);
        if (listing->file && listing->instructions.count)
            putc('\n', printing->page.out);
        if (listing->instructions.count)
            print_rows(printing, &listing->instructions, true);
    }
    print_left_out(printing, annotation->listings_left_out, "more");
}
