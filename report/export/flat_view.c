#include "report/export/flat_view.h"

const char *sample_kind_type(enum sample_kind kind)
{
    static const char *const names[SAMPLE_KINDS] = {"cpu", "stolen", "blocked", "runnable"};

    return names[kind];
}

static struct flat_type type_of(struct flat_profile *flat, const struct view *view,
                                enum sample_kind kind)
{
    const char *event = kind == SAMPLE_USED ? view->profile->counted_event : NULL;
    AUTO_FREE char *text = identifier_of( view_is_of_exits(view) ? "exit_time" : event ?: sample_kind_type(kind));
    uint32_t name = flat_add_text(flat, text);

    return (struct flat_type){.name = name,
                              .period_name = name,
                              .unit = flat_add_text(flat, event ? "count" : "nanoseconds")};
}

/* One location holds a frame and all that it was inlined into. */
static uint32_t add_location(struct flat_profile *flat, struct profile *profile, uint32_t number)
{
    const struct profile_frame *innermost = &profile->frames.items[number];
    const struct profile_module *module = &profile->modules.items[innermost->module];
    struct flat_location location = {.address = innermost->address};

    location.module = flat_add_module(flat, module->path, module->build_id, module->build_id_size);
    location.kind = flat_add_text(flat, profile->functions.items[innermost->function].kind->name);
    for (; number != NO_FRAME; number = profile->frames.items[number].inlined_in) {
        const struct profile_frame *frame = &profile->frames.items[number];
        struct flat_function function = {.start_line = frame->start_line};

        function.name = flat_add_text(flat, profile_function_name(profile, frame->function));
        function.raw_name = flat_add_text(flat, profile->functions.items[frame->function].raw_name);
        function.file = flat_add_text(flat, frame->file);
        ARRAY_PUSH(&flat->lines,
                   (struct flat_line){flat_add_function(flat, function), frame->line});
    }
    return flat_append_location(flat, location);
}

static uint32_t *add_stacks(struct flat_profile *flat, const struct view *view)
{
    struct profile *profile = view->profile;
    AUTO_FREE bool *is_reached = view_reached_stacks(view);
    AUTO_FREE uint32_t *locations = allocate(profile->frames.count, sizeof(*locations));
    uint32_t *stacks = allocate(profile->stacks.count, sizeof(*stacks));

    stacks[STACK_TRUNCATED] = flat_add_stack(flat, flat->truncated, 0);
    for (uint32_t stack = STACK_FIRST; stack < profile->stacks.count; stack++) {
        uint32_t frame = profile->stacks.items[stack].frame, caller = stack;

        if (!is_reached[stack])
            continue;
        locations[frame] = locations[frame] ?: add_location(flat, profile, frame);
        for (uint32_t at = frame; at != NO_FRAME; at = profile->frames.items[at].inlined_in)
            caller = profile->stacks.items[caller].caller;
        stacks[stack] = flat_add_stack(flat, locations[frame], stacks[caller]);
    }
    return stacks;
}

struct flat_view flat_view_of(const struct view *view)
{
    const struct profile *profile = view->profile;
    struct flat_view made = {.flat =
                                 flat_profile_new(profile->start, profile->end - profile->start)};
    uint64_t period = view_unit(view);

    made.stacks = add_stacks(made.flat, view);
    for (unsigned side = 0; side < view_side_count(view); side++) {
        made.types[side] = type_of(made.flat, view, view_kind(view, side));
        /* Steal time is no number of events. */
        made.types[side].period = made.types[side].unit == made.types[0].unit ? period : 0;
    }
    return made;
}

void flat_view_auto(struct flat_view *flat_view)
{
    flat_profile_free(flat_view->flat);
    free(flat_view->stacks);
}
