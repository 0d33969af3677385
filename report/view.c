#include "report/view.h"

#include "common/text.h"

#include <string.h>

#define LABEL_PREFIX "label:"

static const struct format formats[] = {
    {"text", write_text, TIME_STEP_NONE, .has_rows = true, .has_header = true},
    {"json", write_json, TIME_STEP_NONE, .has_rows = true, .has_header = true},
    {"csv", write_csv, TIME_STEP_NONE, .has_rows = true},
    {"folded", write_folded, TIME_STEP_NONE, .has_rows = false},
};

static const struct {
    const char *name;
    unsigned fields;
} keys[] = {
    {"function", FIELD_FUNCTION | FIELD_MODULE},
    {"module", FIELD_MODULE},
    {"process", FIELD_GUEST | FIELD_PROCESS},
    {"thread", FIELD_GUEST | FIELD_PROCESS | FIELD_THREAD},
    {"guest", FIELD_GUEST},
    {"host", FIELD_HOST},
};

const struct format *format_find(const char *name, struct error *error)
{
    AUTO(buffer) struct buffer known = {0};

    TABLE_EACH (format, formats) {
        if (!name || text_equal(format->name, name))
            return format;
        buffer_printf(&known, "%s%s", known.size ? ", " : "", format->name);
    }
    error_usage(error, "unknown format '%s'", name);
    error_remedy(error, "--format takes one of: %s", buffer_text(&known));
    return NULL;
}

bool key_parse(const char *text, struct key *key, struct error *error)
{
    AUTO(buffer) struct buffer known = {0};

    *key = (struct key){.fields = FIELD_GUEST | FIELD_PROCESS | FIELD_FUNCTION | FIELD_MODULE};
    if (!text)
        return true;
    if (text_starts_with(text, LABEL_PREFIX) && text[strlen(LABEL_PREFIX)]) {
        *key = (struct key){FIELD_LABEL, text + strlen(LABEL_PREFIX)};
        return true;
    }
    TABLE_EACH (row, keys) {
        key->fields = row->fields;
        if (text_equal(row->name, text))
            return true;
        buffer_printf(&known, "%s, ", row->name);
    }
    error_usage(error, "unknown key '%s'", text);
    return error_remedy(error, "--by takes one of: %s" LABEL_PREFIX "KEY", buffer_text(&known));
}

bool *view_reached_stacks(const struct view *view)
{
    struct profile *profile = view->profile;
    bool *is_reached = allocate(profile->stacks.count, sizeof(*is_reached));

    ARRAY_EACH (sample, &profile->samples)
        is_reached[sample->stack] |= view_side(view, sample) < SIDES;
    for (size_t stack = profile->stacks.count - 1; stack >= STACK_FIRST; stack--)
        is_reached[profile->stacks.items[stack].caller] |= is_reached[stack];
    return is_reached;
}
