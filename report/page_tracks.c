#include "report/page_tracks.h"

#include "common/clock.h"
#include "common/intern.h"
#include "report/page.h"

/* About one for each pixel of a timeline. */
#define STEPS_WANTED 1500
/* Beyond this, a browser is better served by longer steps. */
#define ROWS_WANTED 3000000

struct builder {
    const struct profile *profile;
    uint32_t *stack_numbers; /* by the profile's; 0 until it has one */
    uint32_t *order;         /* of the samples, by track and then by time */
    struct tracks tracks;
};

int64_t page_round_step(int64_t least)
{
    static const struct {
        int64_t unit;
        uint16_t multiples[10];
    } lengths[] = {
        {MILLISECOND, {1, 2, 5, 10, 20, 50, 100, 200, 500}},
        {SECOND, {1, 2, 5, 10, 20, 30}},
        {MINUTE, {1, 2, 5, 10, 20, 30}},
        {HOUR, {1, 2, 3, 6, 12}},
    };

    TABLE_EACH (length, lengths)
        TABLE_EACH (multiple, length->multiples)
            if (*multiple && *multiple * length->unit >= least)
                return *multiple * length->unit;
    return ((least - 1) / DAY + 1) * DAY;
}

/* A store does not know when in a batch a sample was taken, so shorter steps would show spikes. */
static int64_t shortest_step(const struct profile *profile, const struct overview *overview)
{
    int64_t shortest = profile->time_step;

    if (!profile->has_batch_times)
        return shortest;
    ARRAY_EACH (guest, &overview->guests) {
        size_t count, batches = 0;
        const struct reading *readings = profile_readings(profile, guest->described->name, &count);

        for (size_t i = 0; i < count; i++)
            batches += testimony_share(readings[i].clocks.by[WITNESS_HOST]) < 0;
        /* Batches run a little over their interval. */
        if (batches)
            shortest = MAX(shortest, guest->covered / (int64_t)batches / 10 * 9);
    }
    return shortest;
}

static struct time_grid grid_of(const struct profile *profile, int64_t least_step)
{
    int64_t start = MAX(profile->start, 0), end = MAX(profile->end, start);
    int64_t step = page_round_step(MAX(least_step, (end - start) / STEPS_WANTED));
    int64_t origin = start - start % step;

    return (struct time_grid){origin, step, (end - origin - 1) / step + 1};
}

static void number_stacks(struct builder *builder)
{
    const struct profile *profile = builder->profile;
    AUTO_FREE bool *is_reached = allocate(profile->stacks.count, sizeof(*is_reached));
    AUTO(intern) struct intern seen = {0};

    ARRAY_EACH (sample, &profile->samples)
        is_reached[sample->stack] = true;
    for (size_t stack = profile->stacks.count - 1; stack >= STACK_FIRST; stack--)
        is_reached[profile->stacks.items[stack].caller] |= is_reached[stack];

    builder->stack_numbers = allocate(profile->stacks.count, sizeof(uint32_t));
    for (uint32_t root = 0; root < STACK_FIRST; root++) {
        builder->stack_numbers[root] = root;
        ARRAY_PUSH(&builder->tracks.stacks, (struct function_stack){0});
    }
    for (size_t stack = STACK_FIRST; stack < profile->stacks.count; stack++) {
        if (!is_reached[stack])
            continue;

        struct function_stack key = {profile_frame_of(profile, stack)->function,
                                     builder->stack_numbers[profile->stacks.items[stack].caller]};
        bool is_new;

        builder->stack_numbers[stack] = STACK_FIRST + intern_add(&seen, &key, sizeof(key), &is_new);
        if (is_new)
            ARRAY_PUSH(&builder->tracks.stacks, key);
    }
}

static size_t track_number(const struct profile_sample *sample)
{
    return (size_t)sample->thread * SAMPLE_KINDS + sample->kind;
}

/* A counting sort, which keeps the order of time. */
static void order_samples(struct builder *builder)
{
    const struct profile *profile = builder->profile;
    size_t track_count = profile->threads.count * SAMPLE_KINDS;
    AUTO_FREE uint32_t *starts = allocate(track_count + 1, sizeof(*starts));

    ARRAY_EACH (sample, &profile->samples)
        starts[track_number(sample) + 1]++;
    for (size_t i = 0; i < track_count; i++)
        starts[i + 1] += starts[i];
    builder->order = allocate(profile->samples.count, sizeof(uint32_t));
    ARRAY_EACH (sample, &profile->samples)
        builder->order[starts[track_number(sample)]++] = sample - profile->samples.items;
}

static uint32_t step_at(struct time_grid grid, int64_t time)
{
    return time <= grid.origin ? 0 : MIN((time - grid.origin) / grid.step, grid.count - 1);
}

/* Returns the number of rows. */
static size_t sum_rows(struct builder *builder)
{
    const struct profile *profile = builder->profile;
    struct tracks *tracks = &builder->tracks;
    AUTO_FREE struct track_row **latest = allocate(tracks->stacks.count, sizeof(*latest));
    struct track_row *next = tracks->rows;
    struct track *track = NULL;

    tracks->list.count = 0;
    for (size_t i = 0; i < profile->samples.count; i++) {
        const struct profile_sample *sample = &profile->samples.items[builder->order[i]];
        uint32_t step = step_at(tracks->grid, sample->time);
        uint32_t stack = builder->stack_numbers[sample->stack];

        if (!track || track->thread != sample->thread || track->kind != sample->kind) {
            ARRAY_PUSH(&tracks->list,
                       (struct track){sample->thread, sample->kind,
                                      profile->samplings.items[sample->sampling].period, next, 0});
            track = &tracks->list.items[tracks->list.count - 1];
        }
        if (!latest[stack] || latest[stack] < track->rows || latest[stack]->step != step) {
            latest[stack] = next;
            *next++ = (struct track_row){.step = step, .stack = stack};
            track->row_count++;
        }
        latest[stack]->count += sample->count;
        latest[stack]->weight += sample->weight;
    }
    return next - tracks->rows;
}

struct tracks tracks_of(const struct profile *profile, const struct overview *overview)
{
    struct builder builder = {
        .profile = profile,
        .tracks.grid = grid_of(profile, shortest_step(profile, overview)),
        .tracks.rows = allocate(profile->samples.count, sizeof(struct track_row)),
    };
    struct time_grid *grid = &builder.tracks.grid;

    number_stacks(&builder);
    order_samples(&builder);
    while (sum_rows(&builder) > ROWS_WANTED && grid->count > 10)
        *grid = grid_of(profile, 2 * grid->step);
    free(builder.stack_numbers);
    free(builder.order);
    return builder.tracks;
}

void tracks_release(struct tracks *tracks)
{
    ARRAY_RELEASE(&tracks->stacks);
    ARRAY_RELEASE(&tracks->list);
    free(TAKE(tracks->rows));
}
