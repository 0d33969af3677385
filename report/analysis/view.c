#include "report/analysis/view.h"

#include "common/clock.h"
#include "common/text.h"

#include <string.h>
#include <strings.h>

#define LABEL_PREFIX "label:"

static const struct {
    const char *name;
    unsigned fields;
    const char *title;
} keys[] = {
    {"function", .fields = FIELD_FUNCTION | FIELD_MODULE},
    {"line", .fields = FIELD_FUNCTION | FIELD_MODULE | FIELD_LINE},
    {"module", .fields = FIELD_MODULE},
    {"process", .fields = FIELD_GUEST | FIELD_PROCESS},
    {"thread", .fields = FIELD_GUEST | FIELD_PROCESS | FIELD_THREAD},
    {"user", FIELD_PROCESS_LABEL, "User"},
    {"cgroup", FIELD_PROCESS_LABEL, "Cgroup"},
    {"guest", .fields = FIELD_GUEST},
    {"host", FIELD_HOST, "Host"},
};

bool key_parse(const char *text, struct key *key, struct error *error)
{
    AUTO(buffer) struct buffer known = {0};

    *key = (struct key){.fields = FIELD_GUEST | FIELD_PROCESS | FIELD_FUNCTION | FIELD_MODULE};
    if (!text)
        return true;
    if (text_starts_with(text, LABEL_PREFIX) && text[strlen(LABEL_PREFIX)]) {
        *key = (struct key){FIELD_LABEL, text + strlen(LABEL_PREFIX), text + strlen(LABEL_PREFIX)};
        return true;
    }
    TABLE_EACH (row, keys) {
        *key = (struct key){row->fields, row->title ? row->name : NULL, row->title};
        if (strcasecmp(row->name, text) == 0)
            return true;
        buffer_printf(&known, "%s, ", row->name);
    }
    error_usage(error, "unknown key '%s'", text);
    return error_remedy(error, "--by takes one of: %s" LABEL_PREFIX "KEY", buffer_text(&known));
}

struct view view_of_base(const struct view *view)
{
    struct view base = *view;

    base.profile = TAKE(base.base);
    return base;
}

uint64_t view_unit(const struct view *view)
{
    uint64_t unit = 0;

    if (view->off_cpu)
        return MICROSECOND;
    ARRAY_EACH (sample, &view->profile->samples) {
        uint64_t period = view->profile->samplings.items[sample->sampling].period;

        if (view_side(view, sample) < SIDES && (!unit || period < unit))
            unit = period;
    }
    return unit ?: 1;
}

bool view_has_several_guests(const struct view *view)
{
    const struct profile *profile = view->profile;

    ARRAY_EACH (sample, &profile->samples)
        if (profile_guest_of(profile, sample)->name !=
            profile_guest_of(profile, profile->samples.items)->name)
            return true;
    return false;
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
