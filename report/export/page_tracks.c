#include "report/export/page_tracks.h"

#include "common/clock.h"
#include "report/analysis/amount.h"
#include "report/export/page.h"

#include <string.h>

/* About one for each pixel of a timeline. */
#define STEPS_WANTED 1500
/* Beyond this, a browser is better served by longer steps. */
#define ROWS_WANTED 3000000
#define WAIT_PIECES_WANTED 200000

struct tracks_builder {
    const struct profile *profile;
    uint32_t *order; /* of the samples, by track and then by time */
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
    int64_t shortest = MAX(profile->time_step, profile->thinned_end ? HOUR : 0);

    if (!profile->has_batch_times)
        return shortest;
    ARRAY_EACH (guest, &overview->guests) {
        size_t count, batches = 0;
        const struct clock_reading *readings =
            profile_readings(profile, guest->described->name, &count);

        for (size_t i = 0; i < count; i++)
            batches += steal_time_share(readings[i].clocks.by[STEAL_SOURCE_HOST]) < 0;
        /* Batches run a little over their interval. */
        if (batches)
            shortest = MAX(shortest, guest->covered / (int64_t)batches / 10 * 9);
    }
    return shortest;
}

/* Of the longest run that was imported as sums; -1 if there is none. */
static int64_t untimed_length(const struct profile *profile)
{
    int64_t longest = -1;

    ARRAY_EACH (run, &profile->runs)
        longest = run->is_untimed ? MAX(longest, run->duration) : longest;
    return longest;
}

static struct time_grid grid_of(const struct profile *profile, int64_t least_step)
{
    int64_t start = MAX(profile->start, 0), end = MAX(profile->end, start);
    int64_t untimed = untimed_length(profile);
    int64_t step = page_round_step(MAX(MAX(least_step, untimed), (end - start) / STEPS_WANTED));
    int64_t origin = start - start % step;

    if (untimed == end - start)
        return (struct time_grid){start - start % MILLISECOND,
                                  (untimed / MILLISECOND + 2) * MILLISECOND, 1};
    return (struct time_grid){origin, step, (end - origin - 1) / step + 1};
}

static size_t track_number(const struct profile *profile, const struct profile_sample *sample)
{
    return ((size_t)sample->thread * SAMPLE_KINDS + sample->kind) * 2 +
           sample_sees_stolen(profile, sample);
}

/* A counting sort, which keeps the order of time. */
static void order_samples(struct tracks_builder *builder)
{
    const struct profile *profile = builder->profile;
    size_t track_count = profile->threads.count * SAMPLE_KINDS * 2;
    AUTO_FREE uint32_t *starts = allocate(track_count + 1, sizeof(*starts));

    ARRAY_EACH (sample, &profile->samples)
        starts[track_number(profile, sample) + 1]++;
    for (size_t i = 0; i < track_count; i++)
        starts[i + 1] += starts[i];
    builder->order = allocate(profile->samples.count, sizeof(uint32_t));
    ARRAY_EACH (sample, &profile->samples)
        builder->order[starts[track_number(profile, sample)]++] = sample - profile->samples.items;
}

static uint32_t step_at(struct time_grid grid, int64_t time)
{
    return time <= grid.origin ? 0 : MIN((time - grid.origin) / grid.step, grid.count - 1);
}

/* Returns the number of rows. */
static size_t sum_rows(struct tracks_builder *builder)
{
    const struct profile *profile = builder->profile;
    struct tracks *tracks = &builder->tracks;
    AUTO_FREE struct track_row **latest = allocate(tracks->stacks.list.count, sizeof(*latest));
    struct track_row *next = tracks->rows;
    struct track *track = NULL;

    tracks->list.count = 0;
    for (size_t i = 0; i < profile->samples.count; i++) {
        const struct profile_sample *sample = &profile->samples.items[builder->order[i]];
        uint32_t step = step_at(tracks->grid, sample->time);
        uint32_t stack = tracks->stacks.numbers[sample->stack];

        if (!track || track_number(profile, track->first) != track_number(profile, sample)) {
            ARRAY_PUSH(&tracks->list, (struct track){.first = sample, .rows = next});
            track = &tracks->list.items[tracks->list.count - 1];
        }
        if (!latest[stack] || latest[stack] < track->rows || latest[stack]->step != step) {
            latest[stack] = next;
            *next++ = (struct track_row){.step = step, .stack = stack};
            track->row_count++;
        }
        latest[stack]->count += sample->count;
        latest[stack]->weight += sample->weight;
        latest[stack]->added_variance += sample_added_variance(profile, sample);
    }
    return next - tracks->rows;
}

/* A store's samples are sums, whose weight is no length. */
static int64_t wait_length(const struct profile *profile, const struct profile_sample *sample)
{
    bool is_wait = sample->kind == SAMPLE_BLOCKED || sample->kind == SAMPLE_RUNNABLE;

    if (!is_wait || profile->time_step != TIME_STEP_EXACT || profile->has_batch_times)
        return 0;
    return (int64_t)MIN(sample->weight, (uint64_t)MAX(sample->time - profile->start, 0));
}

static struct time_grid grid_for_waits(const struct profile *profile, struct time_grid grid)
{
    double length = 0;

    ARRAY_EACH (sample, &profile->samples)
        length += (double)wait_length(profile, sample);
    return grid_of(profile, MAX(grid.step, (int64_t)MIN(length / WAIT_PIECES_WANTED, (double)DAY)));
}

static int by_time(const void *one, const void *other)
{
    return COMPARE(((const struct profile_sample *)one)->time,
                   ((const struct profile_sample *)other)->time);
}

/* A wait is told at its end. Each step gets its own part, as a range in a report does. */
static void cut_waits(const struct profile *profile, struct time_grid grid, struct profile *into)
{
    ARRAY_EACH (sample, &profile->samples) {
        struct profile_sample rest = *sample;
        int64_t start = sample->time - wait_length(profile, sample);

        rest.time -= start < sample->time; /* its last instant */
        for (int64_t edge; (edge = grid.origin + step_at(grid, rest.time) * grid.step) > start;
             rest.count = 0) {
            struct profile_sample piece = rest;

            piece.weight = rest.time + 1 - edge;
            ARRAY_PUSH(&into->samples, piece);
            rest.weight -= piece.weight;
            rest.time = edge - 1;
        }
        ARRAY_PUSH(&into->samples, rest);
    }
    ARRAY_SORT(&into->samples, by_time);
}

struct tracks tracks_of(const struct profile *profile, const struct overview *overview)
{
    struct profile cut = *profile;
    struct tracks_builder builder = {
        .profile = &cut,
        .tracks.grid = grid_for_waits(profile, grid_of(profile, shortest_step(profile, overview))),
        .tracks.stacks = function_stacks_of(profile),
    };
    struct time_grid *grid = &builder.tracks.grid;

    if (profile->totals[SAMPLE_BLOCKED].weight || profile->totals[SAMPLE_RUNNABLE].weight) {
        memset(&cut.samples, 0, sizeof(cut.samples));
        cut_waits(profile, *grid, &cut);
        builder.tracks.pieces = cut.samples.items;
    }
    builder.tracks.rows = allocate(cut.samples.count, sizeof(struct track_row));
    order_samples(&builder);
    while (sum_rows(&builder) > ROWS_WANTED && grid->count > 10)
        *grid = grid_of(profile, 2 * grid->step);
    free(builder.order);
    return builder.tracks;
}

void tracks_release(struct tracks *tracks)
{
    function_stacks_release(&tracks->stacks);
    ARRAY_RELEASE(&tracks->list);
    free(TAKE(tracks->rows));
    free(TAKE(tracks->pieces));
}
