#include "host/top/model.h"

#include "common/clock.h"
#include "common/text.h"

#include <string.h>

/* Less than this is noise, and should not shuffle a list that is in order of loss. */
#define LEAST_LOSS 0.01

static bool has_steal_time(struct steal_time steal_time)
{
    return steal_time.ran || steal_time.lost;
}

/* A domain that sleeps has readings with nothing in them, so time is taken from their span. */
static void add_host_rates(const struct profile *profile, struct top_entry *entry)
{
    size_t count;
    const struct clock_reading *first = profile_readings(profile, entry->guest, &count);
    struct clocks sum = readings_sum(first, count, 0, INT64_MAX);
    int64_t start = INT64_MAX, end = 0;

    for (const struct clock_reading *each = first; each < first + count; each++) {
        if (entry->seconds > 0 && !has_steal_time(each->clocks.by[STEAL_SOURCE_HOST]))
            continue;
        start = MIN(start, each->start);
        end = MAX(end, each->end);
    }
    if (end <= start)
        return;
    entry->rates[RATE_HOST_RUN] = (double)sum.by[STEAL_SOURCE_HOST].ran / (double)(end - start);
    entry->rates[RATE_HOST_DELAY] = (double)sum.by[STEAL_SOURCE_HOST].lost / (double)(end - start);
    entry->rates[RATE_HOST_QUOTA] = (double)sum.over_quota / (double)(end - start);
}

double top_model_rate(const struct top_model *model, const struct top_entry *entry,
                      struct amount amount, enum side side)
{
    const struct overview_guest *guest = overview_guest(&model->overview, entry->guest);
    bool is_events = side == SIDE_MAIN && model->view.profile->counted_event;

    if (entry->seconds <= 0 ||
        (side == SIDE_OTHER && !has_steal_time(guest->clocks.by[STEAL_SOURCE_TICKS])))
        return RATE_UNKNOWN;
    return (double)amount.weights[side] / entry->seconds / (is_events ? 1 : SECOND);
}

static struct top_entry entry_for(const struct top_model *model, const char *guest_name,
                                  struct aggregate_group *group)
{
    const struct overview_guest *guest = overview_guest(&model->overview, guest_name);
    struct top_entry entry = {.guest = guest_name, .name = guest_name, .group = group};
    struct amount amount = group ? group->amount : (struct amount){0};

    TABLE_EACH (rate, entry.rates)
        *rate = RATE_UNKNOWN;
    if (guest && guest->covered)
        entry.seconds = (double)guest->covered / SECOND;
    entry.rates[RATE_USED] = top_model_rate(model, &entry, amount, SIDE_MAIN);
    entry.rates[RATE_STOLEN] = top_model_rate(model, &entry, amount, SIDE_OTHER);
    return entry;
}

static void add_guests(struct top_model *model)
{
    const struct profile *profile = model->view.profile;
    AUTO(map) struct map groups = {0};
    AUTO(map) struct map seen = {0};

    ARRAY_EACH (group, &model->aggregate.groups)
        map_put(&groups, (uintptr_t)group->owner.guest, group);
    ARRAY_EACH (described, &profile->guests) {
        uintptr_t key = (uintptr_t)described->name;

        if (map_get(&seen, key))
            continue;
        map_put(&seen, key, described);

        const struct overview_guest *guest = overview_guest(&model->overview, described->name);
        struct top_entry entry = entry_for(model, described->name, map_get(&groups, key));

        if (guest && guest->covered && entry.rates[RATE_STOLEN] < 0 &&
            has_steal_time(guest->clocks.by[STEAL_SOURCE_GUEST_CLOCK]))
            entry.rates[RATE_STOLEN] =
                (double)guest->clocks.by[STEAL_SOURCE_GUEST_CLOCK].lost / (double)guest->covered;
        entry.finding = guest ? guest->finding : NULL;
        add_host_rates(profile, &entry);
        ARRAY_PUSH(&model->entries, entry);
    }
}

static void add_tasks(struct top_model *model, const struct top_position *place)
{
    bool is_thread = place->level == LEVEL_THREADS;

    ARRAY_EACH (group, &model->aggregate.groups) {
        const struct owner *owner = &group->owner;

        if ((*place->guest && !text_equal(owner->guest, place->guest)) ||
            (is_thread && owner->pid != place->pid))
            continue;

        struct top_entry entry = entry_for(model, owner->guest, group);

        entry.name = is_thread ? owner->thread : owner->process;
        entry.id = is_thread ? owner->tid : owner->pid;
        ARRAY_PUSH(&model->entries, entry);
    }
}

static void add_groups(struct top_model *model)
{
    struct key shown = model->view.key;

    if (shown.fields & ~(FIELD_GUEST | CODE_FIELDS) && !view_has_several_guests(&model->view))
        shown.fields &= ~FIELD_GUEST;
    ARRAY_EACH (group, &model->aggregate.groups) {
        struct top_entry entry = entry_for(model, group->owner.guest, group);
        AUTO_FREE char *title = owner_title(
            &shown, &group->owner, shown.fields & FIELD_PROCESS ? &group->processes : NULL);

        entry.name = profile_text(model->view.profile, title);
        ARRAY_PUSH(&model->entries, entry);
    }
}

static int by_name(const void *one, const void *other)
{
    const struct top_entry *a = one, *b = other;

    return strverscmp(a->name, b->name) ?: COMPARE(a->id, b->id);
}

static double cpu_of(const struct top_entry *entry)
{
    return MAX(entry->rates[RATE_USED], entry->rates[RATE_HOST_RUN]);
}

static int by_cpu(const void *one, const void *other)
{
    return COMPARE(cpu_of(other), cpu_of(one)) ?: by_name(one, other);
}

static double loss_of(const struct top_entry *entry)
{
    double loss = MAX(entry->rates[RATE_STOLEN], entry->rates[RATE_HOST_DELAY]);

    return loss < LEAST_LOSS ? 0 : loss;
}

static int by_loss(const void *one, const void *other)
{
    return COMPARE(loss_of(other), loss_of(one)) ?: by_cpu(one, other);
}

static int row_by_name(const void *one, const void *other)
{
    return strcmp(((const struct aggregate_row *)one)->code.function,
                  ((const struct aggregate_row *)other)->code.function);
}

static int row_by_cpu(const void *one, const void *other)
{
    const struct aggregate_row *a = one, *b = other;
    int order = COMPARE(b->self.weights[SIDE_MAIN], a->self.weights[SIDE_MAIN]);

    order = order ?: COMPARE(b->total.weights[SIDE_MAIN], a->total.weights[SIDE_MAIN]);
    return order ?: row_by_name(one, other);
}

static int row_by_loss(const void *one, const void *other)
{
    const struct aggregate_row *a = one, *b = other;

    return COMPARE(b->self.weights[SIDE_OTHER], a->self.weights[SIDE_OTHER])
               ?: row_by_cpu(one, other);
}

void top_model_fill(struct top_model *model, struct profile *profile,
                    const struct top_position *place)
{
    static const unsigned fields[] = {
        [LEVEL_GUESTS] = FIELD_GUEST,
        [LEVEL_PROCESSES] = FIELD_GUEST | FIELD_PROCESS,
        [LEVEL_GROUPS] = FIELD_GUEST,
        [LEVEL_THREADS] = FIELD_GUEST | FIELD_PROCESS | FIELD_THREAD,
    };
    static const struct {
        int (*entries)(const void *, const void *), (*rows)(const void *, const void *);
    } orders[] = {
        [ORDER_CPU] = {by_cpu, row_by_cpu},
        [ORDER_LOST] = {by_loss, row_by_loss},
        [ORDER_NAME] = {by_name, row_by_name},
    };

    top_model_release(model);
    model->level = place->level;
    model->view = (struct view){.profile = profile, .key = place->key};
    model->view.key.fields |= fields[place->level] | CODE_FIELDS;
    model->overview = overview_of(&model->view);
    model->aggregate = aggregate_of(&model->view);
    if (place->level == LEVEL_GUESTS)
        add_guests(model);
    else if (place->level == LEVEL_GROUPS)
        add_groups(model);
    else
        add_tasks(model, place);
    ARRAY_SORT(&model->entries, orders[place->order].entries);
    ARRAY_EACH (entry, &model->entries)
        if (entry->group)
            ARRAY_SORT(&entry->group->rows, orders[place->order].rows);
}

void top_model_release(struct top_model *model)
{
    overview_release(&model->overview);
    aggregate_release(&model->aggregate);
    ARRAY_RELEASE(&model->entries);
}

const char *top_model_why_empty(const struct top_model *model)
{
    for (enum rejection step = REJECTED_PID; model->view.profile && step < REJECTIONS; step++)
        if (model->view.profile->rejected[step])
            return model->overview.why_empty;
    return NULL;
}

const struct aggregate_row *entry_hottest(const struct top_entry *entry)
{
    const struct aggregate_row *hottest = NULL;

    if (entry->group)
        ARRAY_EACH (row, &entry->group->rows)
            if (!hottest || row_by_cpu(row, hottest) < 0)
                hottest = row;
    return hottest;
}
