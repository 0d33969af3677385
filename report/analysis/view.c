#include "report/analysis/view.h"

#include "common/clock.h"
#include "common/map.h"

const char *view_side_frame(const struct view *view, unsigned side)
{
    static const char *const frames[SAMPLE_KINDS] = {NULL, "[stolen]", "[blocked]", "[runnable]"};

    return side == SIDE_MAIN ? NULL : frames[view_kind(view, side)];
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

    if (view->time != VIEW_ON_CPU || view_is_of_exits(view))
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

bool view_has_many_processes(const struct view *view)
{
    AUTO(map) struct map seen = {0};

    ARRAY_EACH (sample, &view->profile->samples)
        if (seen.count <= FEW_PROCESSES && view_side(view, sample) < SIDES)
            map_put(&seen, view->profile->threads.items[sample->thread].process, sample);
    return seen.count > FEW_PROCESSES;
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
