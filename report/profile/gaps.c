#include "report/profile/gaps.h"

#include "common/clock.h"
#include "common/intern.h"
#include "common/text.h"
#include "report/profile/timestamp.h"

#include <inttypes.h>
#include <string.h>

#define GAPS_SHOWN 5
#define DELIVERY_TIME (5 * SECOND) /* from the end of a batch to its commit */

struct run_key {
    const char *guest_name;
    uint8_t id[RUN_ID_SIZE];
};

struct run_extent {
    const char *guest_name;
    uint64_t first, last, count; /* of its batches */
    bool tells_of_drops;         /* so missing batches are counted as lost samples */

    /* Of the last batch. */
    int64_t end;
    bool has_ended, is_overdue;
};

struct gaps {
    struct intern keys;
    ARRAY(struct run_extent) runs;
};

struct gaps *gaps_new(void)
{
    return NEW(struct gaps);
}

void gaps_free(struct gaps *gaps)
{
    if (!gaps)
        return;
    intern_release(&gaps->keys);
    free(gaps->runs.items);
    free(gaps);
}

bool next_batch_is_overdue(const Virtprof__Batch *batch, int64_t end)
{
    int64_t duration = (int64_t)MIN(batch->next_duration_ns, (uint64_t)DAY);

    return duration && clock_wall() - end > 2 * duration + DELIVERY_TIME;
}

void gaps_add_batch(struct profile *profile, const struct batch_header *header,
                    const Virtprof__Batch *batch)
{
    const struct profile_guest *guest = &profile->guests.items[header->guest];
    struct gaps *gaps = profile->gaps;
    struct run_key key = {.guest_name = guest->name};
    bool is_new;

    /* A recording has an End, and its reader knows of batches that it could not read. */
    if (guest->rejection || !profile->has_batch_times)
        return;
    memcpy(key.id, header->run_id, RUN_ID_SIZE);

    uint32_t number = intern_add(&gaps->keys, &key, sizeof(key), &is_new);

    if (is_new)
        ARRAY_PUSH(&gaps->runs, (struct run_extent){guest->name, .first = batch->number});

    struct run_extent *run = &gaps->runs.items[number];

    run->count += 1 + header->earlier_batches;
    run->first = MIN(run->first, batch->number - header->earlier_batches);
    for (size_t i = 0; i < batch->n_losses; i++)
        run->tells_of_drops |= batch->losses[i]->cause == VIRTPROF__CAUSE__CAUSE_BACKLOG_FULL;
    if (batch->number < run->last)
        return;
    run->last = batch->number;
    run->end = header->start + header->duration;
    run->has_ended = batch->is_last;
    run->is_overdue = next_batch_is_overdue(batch, run->end);
}

/* NULL if no gap is certain. */
static char *find_gap(struct profile *profile, const struct run_extent *run)
{
    uint64_t made = run->last - run->first + 1;
    bool is_open = !run->has_ended && filter_takes_time(profile->filter, run->end + BATCH_SEAM);

    profile->may_lack_samples |= is_open || run->count < made;
    if (is_open && run->is_overdue)
        return text_format(GAP_NOTE_START "%s are missing after %s: its agent was killed or cannot "
                                          "reach the collector, or the guest was stopped",
                           run->guest_name, timestamp_text(run->end).text);
    if (run->count < made && !run->tells_of_drops)
        return text_format(GAP_NOTE_START "%s are missing: %" PRIu64 " of %" PRIu64
                                          " batches never reached the store",
                           run->guest_name, made - run->count, made);
    return NULL;
}

void gaps_report(struct profile *profile)
{
    size_t count = 0;

    ARRAY_EACH (run, &profile->gaps->runs) {
        AUTO_FREE char *text = find_gap(profile, run);

        if (text && count++ < GAPS_SHOWN)
            profile_add_note(profile, "", 0, text);
    }

    AUTO_FREE char *rest =
        text_format("samples are missing from %zu more runs", count - MIN(count, GAPS_SHOWN));

    if (count > GAPS_SHOWN)
        profile_add_note(profile, "", 0, rest);
}
