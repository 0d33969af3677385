#include "host/top/model.h"

#include "common/clock.h"
#include "common/text.h"

#include <string.h>

/* Less than this is noise, and should not shuffle a list that is in order of loss. */
#define LEAST_LOSS 0.01

static bool has_testimony(struct testimony testimony)
{
    return testimony.ran || testimony.lost;
}

/* A domain that sleeps has readings with nothing in them, so time is taken from their span. */
static void add_host_rates(const struct profile *profile, struct entry *entry)
{
    size_t count;
    const struct reading *first = profile_readings(profile, entry->guest, &count);
    struct clocks sum = readings_sum(first, count, 0, INT64_MAX);
    int64_t start = INT64_MAX, end = 0;

    for (const struct reading *each = first; each < first + count; each++) {
        if (entry->seconds > 0 && !has_testimony(each->clocks.by[WITNESS_HOST]))
            continue;
        start = MIN(start, each->start);
        end = MAX(end, each->end);
    }
    if (end <= start)
        return;
    entry->rates[RATE_HOST_RUN] = (double)sum.by[WITNESS_HOST].ran / (double)(end - start);
    entry->rates[RATE_HOST_DELAY] = (double)sum.by[WITNESS_HOST].lost / (double)(end - start);
    entry->rates[RATE_HOST_QUOTA] = (double)sum.over_quota / (double)(end - start);
}

double board_rate(const struct board *board, const struct entry *entry, struct amount amount,
                  enum side side)
{
    const struct overview_guest *guest = overview_guest(&board->overview, entry->guest);
    bool is_events = side == SIDE_MAIN && board->view.profile->counted_event;

    if (entry->seconds <= 0 ||
        (side == SIDE_OTHER && !has_testimony(guest->clocks.by[WITNESS_TICKS])))
        return RATE_UNKNOWN;
    return (double)amount.weights[side] / entry->seconds / (is_events ? 1 : SECOND);
}

static struct entry entry_for(const struct board *board, const char *guest_name,
                              struct tally_group *group)
{
    const struct overview_guest *guest = overview_guest(&board->overview, guest_name);
    struct entry entry = {.guest = guest_name, .name = guest_name, .group = group};
    struct amount amount = group ? group->amount : (struct amount){0};

    TABLE_EACH (rate, entry.rates)
        *rate = RATE_UNKNOWN;
    if (guest && guest->covered)
        entry.seconds = (double)guest->covered / SECOND;
    entry.rates[RATE_USED] = board_rate(board, &entry, amount, SIDE_MAIN);
    entry.rates[RATE_STOLEN] = board_rate(board, &entry, amount, SIDE_OTHER);
    return entry;
}

static void add_guests(struct board *board)
{
    const struct profile *profile = board->view.profile;
    AUTO(map) struct map groups = {0};
    AUTO(map) struct map seen = {0};

    ARRAY_EACH (group, &board->tally.groups)
        map_put(&groups, (uintptr_t)group->owner.guest, group);
    ARRAY_EACH (described, &profile->guests) {
        uintptr_t key = (uintptr_t)described->name;

        if (map_get(&seen, key))
            continue;
        map_put(&seen, key, described);

        const struct overview_guest *guest = overview_guest(&board->overview, described->name);
        struct entry entry = entry_for(board, described->name, map_get(&groups, key));

        if (guest && guest->covered && entry.rates[RATE_STOLEN] < 0 &&
            has_testimony(guest->clocks.by[WITNESS_STEAL_CLOCK]))
            entry.rates[RATE_STOLEN] =
                (double)guest->clocks.by[WITNESS_STEAL_CLOCK].lost / (double)guest->covered;
        entry.finding = guest ? guest->finding : NULL;
        add_host_rates(profile, &entry);
        ARRAY_PUSH(&board->entries, entry);
    }
}

static void add_tasks(struct board *board, const struct place *place)
{
    bool is_thread = place->level == LEVEL_THREADS;

    ARRAY_EACH (group, &board->tally.groups) {
        const struct owner *owner = &group->owner;

        if ((*place->guest && !text_equal(owner->guest, place->guest)) ||
            (is_thread && owner->pid != place->pid))
            continue;

        struct entry entry = entry_for(board, owner->guest, group);

        entry.name = is_thread ? owner->thread : owner->process;
        entry.id = is_thread ? owner->tid : owner->pid;
        ARRAY_PUSH(&board->entries, entry);
    }
}

static int by_name(const void *one, const void *other)
{
    const struct entry *a = one, *b = other;

    return strverscmp(a->name, b->name) ?: COMPARE(a->id, b->id);
}

static double cpu_of(const struct entry *entry)
{
    return MAX(entry->rates[RATE_USED], entry->rates[RATE_HOST_RUN]);
}

static int by_cpu(const void *one, const void *other)
{
    return COMPARE(cpu_of(other), cpu_of(one)) ?: by_name(one, other);
}

static double loss_of(const struct entry *entry)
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
    return strcmp(((const struct tally_row *)one)->code.function,
                  ((const struct tally_row *)other)->code.function);
}

static int row_by_cpu(const void *one, const void *other)
{
    const struct tally_row *a = one, *b = other;
    int order = COMPARE(b->self.weights[SIDE_MAIN], a->self.weights[SIDE_MAIN]);

    order = order ?: COMPARE(b->total.weights[SIDE_MAIN], a->total.weights[SIDE_MAIN]);
    return order ?: row_by_name(one, other);
}

static int row_by_loss(const void *one, const void *other)
{
    const struct tally_row *a = one, *b = other;

    return COMPARE(b->self.weights[SIDE_OTHER], a->self.weights[SIDE_OTHER])
               ?: row_by_cpu(one, other);
}

void board_fill(struct board *board, struct profile *profile, const struct place *place)
{
    static const unsigned fields[] = {
        [LEVEL_GUESTS] = FIELD_GUEST,
        [LEVEL_PROCESSES] = FIELD_GUEST | FIELD_PROCESS,
        [LEVEL_THREADS] = FIELD_GUEST | FIELD_PROCESS | FIELD_THREAD,
    };
    static const struct {
        int (*entries)(const void *, const void *), (*rows)(const void *, const void *);
    } orders[] = {
        [ORDER_CPU] = {by_cpu, row_by_cpu},
        [ORDER_LOST] = {by_loss, row_by_loss},
        [ORDER_NAME] = {by_name, row_by_name},
    };

    board_release(board);
    board->level = place->level;
    board->view =
        (struct view){.profile = profile, .key.fields = fields[place->level] | CODE_FIELDS};
    board->overview = overview_of(&board->view);
    board->tally = tally_of(&board->view);
    if (place->level == LEVEL_GUESTS)
        add_guests(board);
    else
        add_tasks(board, place);
    ARRAY_SORT(&board->entries, orders[place->order].entries);
    ARRAY_EACH (entry, &board->entries)
        if (entry->group)
            ARRAY_SORT(&entry->group->rows, orders[place->order].rows);
}

void board_release(struct board *board)
{
    overview_release(&board->overview);
    tally_release(&board->tally);
    ARRAY_RELEASE(&board->entries);
}

const struct tally_row *entry_hottest(const struct entry *entry)
{
    const struct tally_row *hottest = NULL;

    if (entry->group)
        ARRAY_EACH (row, &entry->group->rows)
            if (!hottest || row_by_cpu(row, hottest) < 0)
                hottest = row;
    return hottest;
}
