/* An annotation's lines, or its instructions if it has those, as rows. */
#include "report/annotate/annotation.h"
#include "report/export/row_fields.h"

static json_t *row_of(const struct records *records, const struct function_listing *listing,
                      const struct annotated_row *row)
{
    struct profile *profile = records->view->profile;
    bool is_instruction = records->view->annotation->has_instructions;
    struct code code = {.file = is_instruction ? row->file : listing->file, .line = row->line};
    json_t *object = json_object();

    if (listing->lines.count) {
        code.function = profile_function_name(profile, listing->function);
        code.module = profile->modules.items[listing->module].name;
    }
    row_set_code(object, CODE_FIELDS, &code);
    if (is_instruction)
        json_object_set_new(object, "address", records_number(row->address));
    row_set_amount(object, records, "", row->self);
    row_set_amount(object, records, "total_", row->total);
    json_object_set_new(object, "source_path", records_text(listing->source_path));
    json_object_set_new(object, "source_changed",
                        listing->source_path ? json_boolean(listing->has_changed) : json_null());
    json_object_set_new(object, "text", records_text(row->text));
    return object;
}

json_t *annotation_rows(const struct view *view, const struct overview *overview)
{
    const struct annotation *annotation = view->annotation;
    struct records records = {view, overview, annotation->whole};
    json_t *rows = json_array();

    ARRAY_EACH (listing, &annotation->listings)
        ARRAY_EACH (row, annotation->has_instructions ? &listing->instructions : &listing->lines)
            json_array_append_new(rows, row_of(&records, listing, row));
    return rows;
}

json_t *annotation_blank_row(const struct view *view, const struct overview *overview)
{
    return row_of(&(struct records){.view = view, .overview = overview},
                  &(struct function_listing){0}, &(struct annotated_row){0});
}

json_t *annotation_warnings(const struct annotation *annotation)
{
    json_t *texts = json_array();

    ARRAY_EACH (listing, &annotation->listings)
        ARRAY_EACH (warning, &listing->warnings)
            json_array_append_new(texts, records_text(*warning));
    return texts;
}
