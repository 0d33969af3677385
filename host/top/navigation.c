#include "host/top/navigation.h"

#include "common/text.h"

void navigation_release(struct navigation *navigation)
{
    top_model_release(&navigation->model);
    free(navigation->followed_name);
    free(navigation->process_name);
}

const struct top_entry *navigation_chosen(const struct navigation *navigation)
{
    const struct top_model *model = &navigation->model;

    return model->entries.count ? &model->entries.items[navigation->entries.chosen] : NULL;
}

static void follow(struct navigation *navigation, const char *name, uint32_t id)
{
    free(navigation->followed_name);
    navigation->followed_name = name ? text_copy(name) : NULL;
    navigation->followed_id = id;
}

static void follow_chosen(struct navigation *navigation)
{
    const struct top_entry *chosen = navigation_chosen(navigation);

    if (chosen)
        follow(navigation, chosen->name, chosen->id);
}

void navigation_show(struct navigation *navigation, struct profile *profile)
{
    struct top_model *model = &navigation->model;

    top_model_fill(model, profile, &navigation->place);
    ARRAY_EACH (entry, &model->entries) {
        if (navigation->followed_name && entry->id == navigation->followed_id &&
            text_equal(entry->name, navigation->followed_name)) {
            navigation->entries.chosen = entry - model->entries.items;
            return;
        }
    }
    /* It has gone quiet, and another's functions must not take the place of its own unnoticed. */
    navigation->is_in_details = false;
    navigation->entries.chosen = MIN(navigation->entries.chosen, MAX(model->entries.count, 1) - 1);
}

static void show_again(struct navigation *navigation)
{
    navigation_show(navigation, navigation->model.view.profile);
}

char *navigation_path(const struct navigation *navigation)
{
    const struct top_position *place = &navigation->place;
    const struct top_entry *chosen = navigation_chosen(navigation);
    struct buffer path = {0};

    buffer_printf(&path, navigation->outermost == LEVEL_GUESTS   ? "guests"
                         : navigation->outermost == LEVEL_GROUPS ? "groups"
                                                                 : "processes");
    if (place->level > LEVEL_GUESTS && navigation->outermost == LEVEL_GUESTS)
        buffer_printf(&path, " > %s", place->guest);
    if (place->level == LEVEL_THREADS)
        buffer_printf(&path, " > %s (%u)", navigation->process_name, place->pid);
    if (navigation->is_in_details && chosen)
        buffer_printf(&path, " > %s > %s", chosen->name,
                      chosen->group ? "functions" : "neighbours");
    return buffer_text(&path);
}

void navigation_move(struct navigation *navigation, int rows)
{
    struct scroll *scroll = navigation->is_in_details ? &navigation->details : &navigation->entries;

    scroll->chosen = MAX((int64_t)scroll->chosen + rows, 0);
    if (!navigation->is_in_details) {
        scroll->chosen = MIN(scroll->chosen, MAX(navigation->model.entries.count, 1) - 1);
        follow_chosen(navigation);
    }
}

void navigation_sort(struct navigation *navigation, enum top_order order)
{
    navigation->place.order = order;
    navigation->details = (struct scroll){0};
    show_again(navigation);
}

void navigation_toggle_details(struct navigation *navigation)
{
    navigation->is_in_details = !navigation->is_in_details && navigation_chosen(navigation);
    navigation->details = (struct scroll){0};
    follow_chosen(navigation);
}

void navigation_enter(struct navigation *navigation)
{
    const struct top_entry *chosen = navigation_chosen(navigation);
    struct top_position *place = &navigation->place;

    if (!chosen || navigation->is_in_details)
        return;
    if (place->level >= LEVEL_THREADS || !chosen->group) {
        navigation_toggle_details(navigation);
        return;
    }
    snprintf(place->guest, sizeof(place->guest), "%s", chosen->guest);
    place->pid = chosen->id;
    place->level++;
    free(navigation->process_name);
    navigation->process_name = text_copy(chosen->name);
    navigation->entries = (struct scroll){0};
    follow(navigation, NULL, 0);
    show_again(navigation);
}

void navigation_leave(struct navigation *navigation)
{
    struct top_position *place = &navigation->place;

    if (navigation->is_in_details) {
        navigation->is_in_details = false;
    } else if (place->level > navigation->outermost) {
        if (--place->level == LEVEL_GUESTS)
            follow(navigation, place->guest, 0);
        else
            follow(navigation, navigation->process_name, place->pid);
        show_again(navigation);
    }
}

void scroll_fit(struct scroll *scroll, size_t count, size_t height)
{
    height = MAX(height, 1);
    scroll->chosen = MIN(scroll->chosen, MAX(count, 1) - 1);
    scroll->first = MIN(MIN(scroll->first, scroll->chosen), count - MIN(count, height));
    if (scroll->chosen >= scroll->first + height)
        scroll->first = scroll->chosen - height + 1;
}
