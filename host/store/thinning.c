#include "host/store/thinning.h"

#include "common/clock.h"
#include "common/text.h"
#include "host/store/backend.h"
#include "host/store/merged_header.h"
#include "host/store/merged_samples.h"
#include "report/profile/batch_loader.h"

/* Once its batches have added this much memory, the rest of the hour is left for the next time. */
#define HELD_LIMIT (ROW_MEMORY_LIMIT / 2)

struct merged_batches {
    struct row *row;
    struct merged_header *header;
    struct merged_samples *samples;
};

struct thinning {
    const struct store_hour *hour;
    /*
     * It gets no samples. Without PIDs no report could tell where runs overlap, so the batches are
     * cut now, as they are when a report loads them.
     */
    struct profile *profile;
    struct map process_keys;
    ARRAY(struct merged_batches) merged;
    size_t held;           /* by all of those but the last */
    size_t profile_before; /* its memory, before it had any of their batches */
};

static void thinning_auto(struct thinning *thinning)
{
    ARRAY_EACH (merged, &thinning->merged) {
        row_free(merged->row);
        merged_header_free(merged->header);
        merged_samples_free(merged->samples);
    }
    ARRAY_RELEASE(&thinning->merged);
    map_release(&thinning->process_keys);
    profile_free(thinning->profile);
}

void store_hours_add(struct store_hours *hours, const char *guest, int64_t start)
{
    ARRAY_PUSH(&hours->list, (struct store_hour){text_copy(guest), start});
}

void store_hours_release(struct store_hours *hours)
{
    ARRAY_EACH (hour, &hours->list)
        free(hour->guest);
    ARRAY_RELEASE(&hours->list);
}

bool store_list_unthinned(struct store *store, const char *host, int64_t before,
                          struct store_hours *hours, struct error *error)
{
    return store->backend->list_unthinned(store, host, MAX(before - before % HOUR, 0), hours,
                                          error);
}

static struct merged_batches *last_merged(const struct thinning *thinning)
{
    return thinning->merged.count ? &thinning->merged.items[thinning->merged.count - 1] : NULL;
}

static size_t memory_of(const struct merged_batches *merged)
{
    return merged ? row_memory(merged->row) + merged_header_memory(merged->header) +
                        merged_samples_memory(merged->samples)
                  : 0;
}

/* The profile has every thread and process, though the merged rows do not. */
static bool is_full(const struct thinning *thinning)
{
    return thinning->held + memory_of(last_merged(thinning)) + profile_memory(thinning->profile) >
           HELD_LIMIT + thinning->profile_before;
}

static bool goes_on(const struct thinning *thinning, const struct row *merged,
                    const struct row *batch)
{
    return memcmp(merged->run_id, batch->run_id, RUN_ID_SIZE) == 0 &&
           batch->number == merged->number + 1 &&
           llabs(batch->start - (merged->start + merged->duration)) <= BATCH_SEAM &&
           batch->start + batch->duration <= thinning->hour->start + HOUR;
}

static struct merged_batches *find_place(struct thinning *thinning, const struct row *batch,
                                         const Virtprof__RowDetails *details)
{
    struct merged_batches *last = last_merged(thinning);
    struct row_origin origin = {batch->guest, batch->run_id, .host_time = batch->start};

    if (last && goes_on(thinning, last->row, batch) && merged_header_takes(last->header, details))
        return last;
    thinning->held += memory_of(last);

    struct row *row = row_new_empty(details->batch, &origin);

    ARRAY_PUSH(&thinning->merged,
               (struct merged_batches){row, merged_header_new(details),
                                       merged_samples_new(row, &thinning->process_keys)});
    return last_merged(thinning);
}

static void merge(struct thinning *thinning, const struct row *batch,
                  const Virtprof__RowDetails *details, const struct batch_header *header)
{
    struct merged_batches *merged = find_place(thinning, batch, details);
    struct row *row = merged->row;

    receipts_append(row, batch);
    row->duration = MAX(row->duration, batch->start + batch->duration - row->start);

    uint64_t left_out = overlap_samples_left_out(thinning->profile);

    overlap_begin(thinning->profile, header);
    merged_samples_add(merged->samples, thinning->profile, header, batch, details);
    overlap_end(thinning->profile);
    merged_header_add(merged->header, thinning->profile, header, details,
                      overlap_samples_left_out(thinning->profile) - left_out);
}

static bool take_row(void *context, struct row *given, struct error *error)
{
    struct thinning *thinning = context;
    AUTO(row) struct row *row = given;
    bool is_thinned = row_thinned_count(row);

    if (!thinning->merged.count)
        thinning->profile_before = profile_memory(thinning->profile);
    if (!is_thinned &&
        (row->start - row->start % HOUR != thinning->hour->start || is_full(thinning)))
        return true;

    AUTO(details)
    Virtprof__RowDetails *details = details_of_row(row);

    if (!details)
        return error_set(error, "a batch of %s is damaged", row->guest);

    uint32_t guest = details_add_guest(thinning->profile, row->guest, details);
    struct batch_header header = batch_header_of(row->run_id, guest, row->start);

    details_add_header(thinning->profile, details, &header);
    if (!is_thinned)
        merge(thinning, row, details, &header);
    return true;
}

/* Once a row has replaced its batches, there is no way back. */
static bool can_be_read(const struct row *row)
{
    AUTO(details)
    Virtprof__RowDetails *details = details_of_row(row);

    return details;
}

bool store_thin(struct store *store, const struct store_hour *hour, uint64_t *count,
                struct error *error)
{
    AUTO(thinning)
    struct thinning thinning = {.hour = hour, .profile = profile_new(NULL, TIME_STEP_NONE)};
    AUTO(array) ARRAY(struct row *) rows = {0};

    thinning.profile->has_batch_times = true;
    if (!store->backend->export_hour(store, hour, take_row, &thinning, error))
        return false;
    ARRAY_EACH (merged, &thinning.merged) {
        merged_header_finish(merged->header, thinning.profile, &thinning.process_keys, merged->row);
        merged_samples_finish(merged->samples);
        if (!can_be_read(merged->row))
            return error_set(error, "the batches of %s have values that cannot be merged",
                             hour->guest);
        ARRAY_PUSH(&rows, merged->row);
    }
    if (rows.count && !store->backend->replace(store, rows.items, rows.count, error))
        return false;
    ARRAY_EACH (row, &rows)
        *count += (*row)->outcome == ROW_STORED ? row_thinned_count(*row) : 0;
    return true;
}
