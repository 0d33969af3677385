#include "host/store/row_details.h"

#include "common/clock.h"
#include "host/store/row.h"
#include "report/profile/batch_loader.h"

#include <math.h>

#define DURATION_LIMIT (INT64_MAX / 4)

static bool is_time(int64_t time)
{
    return time >= 0 && time <= ROW_START_LIMIT;
}

static bool is_batch_sound(const Virtprof__Batch *batch, int64_t start)
{
    if (!batch || !batch->machine || !batch->sampling)
        return false;
    for (size_t i = 0; i < batch->n_notes; i++)
        if (batch->notes[i]->time_us > DURATION_LIMIT / MICROSECOND)
            return false;
    return batch->machine->n_labels <= LABEL_LIMIT && batch->duration_ns <= DURATION_LIMIT &&
           is_time(start) && is_time(batch->start_wall_ns) && is_time(batch->start_monotonic_ns);
}

static bool is_thinned_soundly(const Virtprof__RowDetails *details)
{
    const Virtprof__Thinned *thinned = details->thinned;
    const Virtprof__CpuTimes *times = details->batch->cpu_times;

    for (size_t i = 0; i < thinned->n_claims; i++)
        if (thinned->claims[i]->offset_ns > DURATION_LIMIT / 2 ||
            thinned->claims[i]->duration_ns > DURATION_LIMIT / 2)
            return false;
    for (size_t i = 0; i < thinned->n_lost_shares; i++)
        if (!isfinite(thinned->lost_shares[i]) || thinned->lost_shares[i] < 0)
            return false;
    return thinned->n_lost_shares == (times ? times->n_processes : 0) && thinned->batch_count &&
           thinned->batch_count <= details->batch->number &&
           thinned->sampled_ns <= DURATION_LIMIT &&
           thinned->n_note_repeats == details->batch->n_notes;
}

bool details_are_sound(const Virtprof__RowDetails *details, int64_t start)
{
    return is_batch_sound(details->batch, start) &&
           (!details->thinned || is_thinned_soundly(details));
}

Virtprof__RowDetails *details_unpack(struct cursor packed, int64_t start)
{
    AUTO(details)
    Virtprof__RowDetails *details = virtprof__row_details__unpack(NULL, packed.size, packed.bytes);

    return details && details_are_sound(details, start) ? TAKE(details) : NULL;
}

Virtprof__RowDetails *details_of_row(const struct row *row)
{
    return details_unpack(cursor_over(row->details.bytes, row->details.size), row->start);
}

void details_append(struct buffer *packed, const Virtprof__RowDetails *details)
{
    uint8_t *room = buffer_reserve(packed, virtprof__row_details__get_packed_size(details));

    packed->size += virtprof__row_details__pack(details, room);
}

void details_free(Virtprof__RowDetails *details)
{
    virtprof__row_details__free_unpacked(details, NULL);
}

const char *details_label_set(const Virtprof__RowDetails *details, uint32_t number)
{
    return number && number <= details->n_label_sets ? details->label_sets[number - 1] : "";
}

uint32_t details_add_guest(struct profile *profile, const char *name,
                           const Virtprof__RowDetails *details)
{
    return batch_loader_add_machine(profile, details->batch->machine, name, details->host);
}

uint32_t details_add_thread(struct profile *profile, uint32_t guest, uint32_t run,
                            const Virtprof__RowThread *thread, const char *labels,
                            const char *attributes)
{
    struct profile_process process = {
        .guest = guest,
        .pid = thread->pid,
        .start = thread->process_start,
        .name = thread->process_name,
    };
    struct profile_thread added = {profile_add_process(profile, process),
                                   thread->tid,
                                   thread->thread_name,
                                   labels,
                                   attributes,
                                   .run = run};

    return profile_add_thread(profile, added);
}

static void add_claims(struct profile *profile, const Virtprof__Thinned *thinned,
                       const struct batch_header *header)
{
    AUTO_FREE struct overlap_claim *claims = allocate(thinned->n_claims, sizeof(*claims));

    for (size_t i = 0; i < thinned->n_claims; i++) {
        const Virtprof__Claim *sent = thinned->claims[i];
        int64_t start = header->monotonic_start + (int64_t)sent->offset_ns;

        claims[i] = (struct overlap_claim){
            sent->measure,
            sent->pid,
            sent->process_start,
            *sent->counted_event ? profile_text(profile, sent->counted_event) : NULL,
            start,
            start + (int64_t)sent->duration_ns,
        };
    }
    overlap_add_thinned(profile, header, claims, thinned->n_claims, thinned->samples_left_out);
}

bool details_add_header(struct profile *profile, const Virtprof__RowDetails *details,
                        struct batch_header *header)
{
    struct ticks ticks = {details->used_weight, details->stolen_weight, details->stolen_samples};
    const Virtprof__Thinned *thinned = details->thinned;

    if (thinned) {
        header->is_thinned = true;
        header->earlier_batches = thinned->batch_count - 1;
        header->seams = (int64_t)details->batch->duration_ns - (int64_t)thinned->sampled_ns;
        header->note_repeats = thinned->note_repeats;
        header->lost_shares = thinned->lost_shares;
    }
    if (!batch_loader_add_header(profile, details->batch, ticks, header))
        return false;
    if (thinned)
        add_claims(profile, thinned, header);
    return true;
}
