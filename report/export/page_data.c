/* Columns can have millions of entries, so they are written as they come, without Jansson. */
#include "common/clock.h"
#include "common/intern.h"
#include "report/analysis/amount.h"
#include "report/export/page.h"
#include "report/export/page_context.h"
#include "report/export/page_tracks.h"
#include "report/export/records.h"
#include "report/profile/unsampled.h"

#include <inttypes.h>

/* Writes `"key":[...]` after `lead`, running the last argument for each `i` below `count`. */
#define COLUMN(out, lead, key, count, ...)     \
    do {                                       \
        fputs(lead "\"" key "\":[", out);      \
        for (size_t i = 0; i < (count); i++) { \
            if (i)                             \
                putc_unlocked(',', out);       \
            __VA_ARGS__;                       \
        }                                      \
        putc_unlocked(']', out);               \
    } while (0)

static void put_number(FILE *out, uint64_t number)
{
    char digits[20];
    size_t count = 0;

    do
        digits[count++] = (char)('0' + number % 10);
    while (number /= 10);
    while (count)
        putc_unlocked(digits[--count], out);
}

/* Takes the value. */
static void put_json(FILE *out, json_t *value)
{
    json_dumpf(value, out, JSON_ENCODE_ANY | JSON_COMPACT | JSON_REAL_PRECISION(6));
    json_decref(value);
}

static void put_text(FILE *out, const char *text)
{
    put_json(out, records_text(text));
}

static size_t guest_number(const struct overview *overview, const char *name)
{
    const struct overview_guest *guest = overview_guest(overview, name);

    return guest ? guest - overview->guests.items : 0;
}

/* By its samples. A guest that nothing sampled may still have the host's clocks. */
static json_t *used_cpus_of(const struct profile *profile, const struct overview_guest *guest,
                            uint64_t used)
{
    size_t count;
    const struct clock_reading *readings =
        profile_readings(profile, guest->described->name, &count);
    int64_t time = 0;

    if (guest->covered)
        return profile->counted_event ? json_null()
                                      : json_real((double)used / (double)guest->covered);
    for (size_t i = 0; i < count; i++)
        time += readings[i].end - readings[i].start;
    return time ? json_real((double)guest->clocks.by[STEAL_SOURCE_HOST].ran / (double)time)
                : json_null();
}

/* A report's JSON without its rows, and with each guest's latest sampler and its CPU time. */
static json_t *summary_of(const struct view *view, const struct overview *overview)
{
    const struct profile *profile = view->profile;
    json_t *summary = json_summary(view, overview);
    AUTO_FREE struct {
        const struct profile_sampling *sampling;
        uint64_t used;
    } *guests = allocate(overview->guests.count, sizeof(*guests));

    ARRAY_EACH (sample, &profile->samples) {
        size_t number = guest_number(overview, profile_guest_of(profile, sample)->name);

        guests[number].sampling = &profile->samplings.items[sample->sampling];
        guests[number].used += sample->kind == SAMPLE_USED && !sample_is_unsampled(profile, sample)
                                   ? sample->weight
                                   : 0;
    }
    for (size_t i = 0; i < overview->guests.count; i++) {
        const struct profile_sampling *sampling = guests[i].sampling;

        json_object_update_new(
            json_array_get(json_object_get(summary, "guests"), i),
            json_pack("{so so so sb so}", "used_cpus",
                      used_cpus_of(profile, &overview->guests.items[i], guests[i].used), "sampler",
                      records_text(sampling ? sampling->sampler : NULL), "reason",
                      records_text(sampling ? sampling->reason : NULL), "user_only",
                      sampling && sampling->user_only, "used_ns",
                      profile->counted_event ? json_null() : records_number(guests[i].used)));
    }
    json_object_set_new(summary, "left_out_host", json_boolean(profile->left_out_host));
    return summary;
}

void page_write_summary(struct profile *profile, FILE *out)
{
    struct view view = {.profile = profile};
    AUTO(overview) struct overview overview = overview_of(&view);

    put_json(out, summary_of(&view, &overview));
}

/* Only the functions on some stack, numbered anew: the rest need not even be demangled. */
static void put_code(FILE *out, struct profile *profile, const struct tracks *tracks)
{
    AUTO(intern) struct intern used = {0};
    AUTO(intern) struct intern modules = {0};
    AUTO(intern) struct intern kinds = {0};
    AUTO(array) ARRAY(const struct profile_function *) functions = {0};
    const struct function_stack *stacks = tracks->stacks.list.items;

    COLUMN(out, ",\"stacks\":{", "caller", tracks->stacks.list.count,
           put_number(out, stacks[i].caller));
    COLUMN(out, ",", "function", tracks->stacks.list.count, {
        const uint32_t *function = &stacks[i].function;
        bool is_new = false;

        put_number(out,
                   i < STACK_FIRST ? 0 : intern_add(&used, function, sizeof(*function), &is_new));
        if (is_new)
            ARRAY_PUSH(&functions, &profile->functions.items[*function]);
    });
    COLUMN(out, "},\"functions\":{", "name", functions.count,
           put_text(out,
                    profile_function_name(profile, functions.items[i] - profile->functions.items)));
    COLUMN(out, ",", "module", functions.count,
           put_number(out, intern_add_text(&modules, functions.items[i]->module_name)));
    COLUMN(out, ",", "kind", functions.count,
           put_number(out, intern_add_text(&kinds, functions.items[i]->kind->name)));
    COLUMN(out, "},", "modules", modules.count, put_text(out, intern_key(&modules, i)));
    COLUMN(out, ",", "frame_kinds", kinds.count, put_text(out, intern_key(&kinds, i)));
}

/* For each stack, how many calls further out the frame is that owns its samples, unless all are 0.
 */
static void put_owners(FILE *out, const struct view *view, const struct function_stacks *stacks)
{
    const struct profile_total *totals = view->profile->totals;
    AUTO_FREE uint32_t *distances = allocate(stacks->list.count, sizeof(*distances));
    bool has_distances = false;

    if (totals[view_kind(view, SIDE_MAIN)].count || totals[view_kind(view, SIDE_OTHER)].count) {
        for (uint32_t i = STACK_FIRST; i < stacks->list.count; i++) {
            uint32_t owner = stacks->numbers[owning_stack(view->profile, view_kind(view, SIDE_MAIN),
                                                          stacks->list.items[i].origin)];

            for (uint32_t at = i; at != owner; at = stacks->list.items[at].caller)
                distances[i]++;
            has_distances |= owner != i;
        }
    }
    fprintf(out, "\"%s\":{", page_view_key(view));
    if (has_distances)
        COLUMN(out, "", "distance", stacks->list.count, put_number(out, distances[i]));
    putc('}', out);
}

/* What a filter turned away must not be in a file that is sent on, so only tracks name these. */
static void put_thread(FILE *out, struct profile *profile, const struct overview *overview,
                       struct page_labels *labels, const struct profile_thread *thread)
{
    const struct profile_process *process = &profile->processes.items[thread->process];

    fprintf(out, "\"guest\":%zu,\"pid\":%" PRIu32 ",\"tid\":%" PRIu32 ",\"process\":",
            guest_number(overview, profile->guests.items[process->guest].name), process->pid,
            thread->tid);
    put_text(out, process->name);
    fputs(",\"thread\":", out);
    put_text(out, thread->name);
    fprintf(out, ",\"run\":%" PRIu32 ",\"labels\":%" PRIu32, thread->run,
            page_labels_add(labels, profile, thread));
}

static void put_rows(FILE *out, const struct profile *profile, const struct track *track)
{
    const struct track_row *rows = track->rows;
    uint64_t period = profile->samplings.items[track->first->sampling].period;
    bool has_weights = false, has_variances = false;

    for (size_t i = 0; i < track->row_count; i++) {
        has_weights |= rows[i].weight != rows[i].count * period;
        has_variances |= rows[i].added_variance > 0;
    }
    fprintf(out, ",\"kind\":%d,\"period\":%" PRIu64, track->first->kind, period);
    fprintf(out, ",\"sees_stolen\":%d,\"in_steal_share\":%d",
            sample_sees_stolen(profile, track->first),
            sample_in_steal_share(profile, track->first));
    fprintf(out, ",\"is_unsampled\":%d", sample_is_unsampled(profile, track->first));
    COLUMN(out, ",", "steps", track->row_count,
           put_number(out, rows[i].step - (i ? rows[i - 1].step : 0)));
    COLUMN(out, ",", "stacks", track->row_count, put_number(out, rows[i].stack));
    COLUMN(out, ",", "counts", track->row_count, put_number(out, rows[i].count));
    if (has_weights)
        COLUMN(out, ",", "weights", track->row_count, put_number(out, rows[i].weight));
    if (has_variances)
        COLUMN(out, ",", "added_variances", track->row_count,
               fprintf(out, "%.15g", rows[i].added_variance));
}

/* What clocks tell of a kind of time, where samples do not. */
static uint64_t clocked_time(const struct overview_guest *guest, const struct clocks *clocks,
                             enum sample_kind kind)
{
    enum steal_source steal_source =
        MIN(clocks_inside_steal_source(&guest->clocks), STEAL_SOURCE_HOST);

    switch (kind) {
    case SAMPLE_USED:
        return guest->covered ? 0 : clocks->by[STEAL_SOURCE_HOST].ran;
    case SAMPLE_STOLEN:
        return steal_source == STEAL_SOURCE_TICKS ? 0 : clocks->by[steal_source].lost;
    case SAMPLE_RUNNABLE:
        return clocks->waiting;
    default:
        return 0;
    }
}

/* What a guest's steal clock tells of used or of steal time. */
static uint64_t steal_clock_time(const struct overview_guest *guest, const struct clocks *clocks,
                                 enum sample_kind kind)
{
    struct steal_time steal = clocks->by[STEAL_SOURCE_GUEST_CLOCK];

    (void)guest;
    return kind == SAMPLE_USED ? steal.ran : steal.lost;
}

/* Spreads each of a guest's readings over the steps that it spans. The caller frees the result. */
static uint64_t *time_by_step(const struct profile *profile, struct time_grid grid,
                              const struct overview_guest *guest, enum sample_kind kind,
                              typeof(clocked_time) *time_of)
{
    uint64_t *weights = allocate(grid.count, sizeof(*weights));
    size_t count;
    const struct clock_reading *readings =
        profile_readings(profile, guest->described->name, &count);

    for (const struct clock_reading *reading = readings; reading < readings + count; reading++) {
        double time = (double)time_of(guest, &reading->clocks, kind);
        int64_t last = MIN((reading->end - grid.origin) / grid.step, grid.count - 1);

        for (int64_t step = MAX(reading->start - grid.origin, 0) / grid.step; step <= last;
             step++) {
            int64_t start = grid.origin + step * grid.step;
            double part = time * reading_overlap(reading, start, start + grid.step);

            weights[step] = MIN(weights[step] + (uint64_t)MIN(part + 0.5, 1e18), (uint64_t)1e18);
        }
    }
    return weights;
}

static void put_steal_clocks(FILE *out, const struct profile *profile, struct time_grid grid,
                             const struct overview *overview)
{
    const char *separator = "";

    fputs(",\"steal_clocks\":[", out);
    ARRAY_EACH (guest, &overview->guests) {
        if (steal_time_share(guest->clocks.by[STEAL_SOURCE_GUEST_CLOCK]) < 0)
            continue;

        AUTO_FREE uint64_t *ran = time_by_step(profile, grid, guest, SAMPLE_USED, steal_clock_time);
        AUTO_FREE uint64_t *lost =
            time_by_step(profile, grid, guest, SAMPLE_STOLEN, steal_clock_time);

        fprintf(out, "%s{\"guest\":%td", separator, guest - overview->guests.items);
        COLUMN(out, ",", "ran", grid.count, put_number(out, ran[i]));
        COLUMN(out, ",", "lost", grid.count, put_number(out, lost[i]));
        putc('}', out);
        separator = ",";
    }
    putc(']', out);
}

static void put_clocks(FILE *out, const struct profile *profile, struct time_grid grid,
                       const struct overview *overview)
{
    const char *separator = "";

    fputs(",\"clocks\":[", out);
    ARRAY_EACH (guest, &overview->guests) {
        for (enum sample_kind kind = 0; kind < SAMPLE_KINDS; kind++) {
            if (!clocked_time(guest, &guest->clocks, kind))
                continue;

            AUTO_FREE uint64_t *weights = time_by_step(profile, grid, guest, kind, clocked_time);

            fprintf(out, "%s{\"guest\":%td,\"kind\":%d", separator, guest - overview->guests.items,
                    kind);
            COLUMN(out, ",", "weights", grid.count, put_number(out, weights[i]));
            putc('}', out);
            separator = ",";
        }
    }
    putc(']', out);
}

void page_write_profile(struct profile *profile, FILE *out)
{
    struct view view = {.profile = profile};
    AUTO(overview) struct overview overview = overview_of(&view);
    AUTO(tracks) struct tracks tracks = tracks_of(profile, &overview);
    AUTO(page_labels) struct page_labels labels = {.sets = json_array()};
    struct time_grid grid = tracks.grid;

    fprintf(out, "{\"origin_ms\":%" PRId64 ",\"step_ms\":%" PRId64 ",\"step_count\":%" PRIu32,
            grid.origin / MILLISECOND, grid.step / MILLISECOND, grid.count);
    fputs(",\"counted_event\":", out);
    put_text(out, profile->counted_event);
    fputs(",\"summary\":", out);
    put_json(out, summary_of(&view, &overview));
    fputs(",\"context\":", out);
    put_json(out, page_context(profile));
    put_code(out, profile, &tracks);
    fputs(",\"owners\":{", out);
    put_owners(out, &view, &tracks.stacks);
    putc(',', out);
    put_owners(out, &(struct view){.profile = profile, .time = VIEW_OFF_CPU}, &tracks.stacks);
    putc('}', out);
    COLUMN(out, ",", "tracks", tracks.list.count, {
        putc('{', out);
        put_thread(out, profile, &overview, &labels,
                   &profile->threads.items[tracks.list.items[i].first->thread]);
        put_rows(out, profile, &tracks.list.items[i]);
        putc('}', out);
    });
    fputs(",\"label_sets\":", out);
    put_json(out, json_incref(labels.sets));
    put_clocks(out, profile, grid, &overview);
    put_steal_clocks(out, profile, grid, &overview);
    putc('}', out);
}
