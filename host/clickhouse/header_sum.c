#include "host/clickhouse/header_sum.h"

#include "common/clock.h"
#include "host/clickhouse/row_binary.h"

/* Under this, a slot's sums cannot overflow, or be rounded where a profile adds them as doubles. */
#define SUMMED_LIMIT (UINT64_C(1) << 40)

static bool are_small(const uint64_t *numbers, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (numbers[i] > SUMMED_LIMIT)
            return false;
    return true;
}

/* The check for unsampled time allows for steal time that the sampler cannot see, batch by batch.
 */
static bool has_unseen_steal(const Virtprof__Sampling *sampling,
                             const Virtprof__RowDetails *details)
{
    const Virtprof__GuestClocks *clocks = details->batch->guest_clocks;

    if (sampling->sees_stolen)
        return false;
    for (size_t cpu = 0; details->batch->cpu_times && clocks && cpu < clocks->n_steal_ns; cpu++)
        if (clocks->steal_ns[cpu])
            return true;
    return details->stolen_weight;
}

static bool is_ordinary(const Virtprof__Sampling *sampling, const Virtprof__RowDetails *details)
{
    const Virtprof__Batch *batch = details->batch;
    const Virtprof__GuestClocks *clocks = batch->guest_clocks;

    return !sampling->is_untimed && !batch->n_losses && !batch->n_notes &&
           !batch->base.n_unknown_fields && batch->duration_ns > (uint64_t)BATCH_SEAM &&
           !has_unseen_steal(sampling, details) &&
           (!clocks || (are_small(clocks->busy_ns, clocks->n_busy_ns) &&
                        are_small(clocks->steal_ns, clocks->n_steal_ns)));
}

static bool are_clocks_alike(const Virtprof__GuestClocks *one, const Virtprof__GuestClocks *other)
{
    if (!one || !other)
        return one == other;
    return one->n_busy_ns == other->n_busy_ns && one->n_steal_ns == other->n_steal_ns &&
           one->knows_waiting == other->knows_waiting;
}

static bool are_times_alike(const Virtprof__CpuTimes *one, const Virtprof__CpuTimes *other)
{
    if (!one || !other)
        return one == other;
    return one->hides_steal == other->hides_steal &&
           one->n_processes + other->n_processes <= PROCESS_TIME_LIMIT;
}

static bool can_follow(const Virtprof__Batch *sum, const Virtprof__Batch *next)
{
    return next->number == sum->number + 1 && !sum->is_last && !sum->ends_command &&
           (!sum->next_duration_ns || next->next_duration_ns || next->is_last) &&
           !sum->host_clocks == !next->host_clocks &&
           are_clocks_alike(sum->guest_clocks, next->guest_clocks) &&
           are_times_alike(sum->cpu_times, next->cpu_times);
}

static void add_guest_clocks(Virtprof__GuestClocks *sum, const Virtprof__GuestClocks *more)
{
    for (size_t cpu = 0; cpu < sum->n_busy_ns; cpu++)
        sum->busy_ns[cpu] += more->busy_ns[cpu];
    for (size_t cpu = 0; cpu < sum->n_steal_ns; cpu++)
        sum->steal_ns[cpu] += more->steal_ns[cpu];
    sum->waiting_ns += more->waiting_ns;
    sum->throttled_ns += more->throttled_ns;
}

/* Only a finding names a neighbour, and a guest that may have one is read batch by batch. */
static void add_host_clocks(Virtprof__HostClocks *sum, const Virtprof__HostClocks *more)
{
    sum->run_ns += more->run_ns;
    sum->delay_ns = MAX(sum->delay_ns, sum->throttled_ns) + MAX(more->delay_ns, more->throttled_ns);
    sum->throttled_ns += more->throttled_ns;
}

/* Takes over the process's entry, or adds it to the one that the sum has. */
static void add_process(struct header_sum *sum, Virtprof__ProcessTime **entry)
{
    Virtprof__CpuTimes *times = sum->details->batch->cpu_times;
    const Virtprof__ProcessTime *more = *entry;
    AUTO(buffer) struct buffer key = {0};

    put_u32(&key, more->pid);
    put_u64(&key, more->process_start);
    put_u8(&key, 2 * !!more->of_children + !!more->was_unattached);
    buffer_append(&key, more->name.data, more->name.len);

    uint32_t number = intern_add(&sum->processes, key.bytes, key.size, NULL);

    if (number >= times->n_processes) {
        times->processes = reallocate(times->processes, ++times->n_processes, sizeof(void *));
        times->processes[number] = TAKE(*entry);
        return;
    }
    times->processes[number]->user_us += more->user_us;
    times->processes[number]->system_us += more->system_us;
    times->processes[number]->sampled_us += more->sampled_us;
    times->processes[number]->ended_threads += more->ended_threads;
}

static void begin(struct header_sum *sum, Virtprof__RowDetails *first, int64_t start)
{
    Virtprof__CpuTimes *times = first->batch->cpu_times;

    sum->details = first;
    sum->start = start;
    if (!times || times->n_processes > PROCESS_TIME_LIMIT)
        return;

    AUTO_FREE Virtprof__ProcessTime **entries = TAKE(times->processes);
    size_t count = times->n_processes;

    times->n_processes = 0;
    for (size_t i = 0; i < count; i++) {
        add_process(sum, &entries[i]);
        virtprof__process_time__free_unpacked(entries[i], NULL);
    }
}

/* The guest's clocks are set by the last batch, as a profile's idea of when it booted is. */
static void extend(struct header_sum *sum, Virtprof__RowDetails *details, int64_t start)
{
    Virtprof__Batch *batch = sum->details->batch, *next = details->batch;
    int64_t offset = start - sum->start;

    sum->earlier_batches++;
    sum->seams += offset - (int64_t)batch->duration_ns;
    sum->details->used_weight += details->used_weight;
    sum->details->stolen_weight += details->stolen_weight;
    sum->details->stolen_samples += details->stolen_samples;
    batch->number = next->number;
    batch->duration_ns = offset + next->duration_ns;
    batch->start_wall_ns = MAX(next->start_wall_ns - offset, 0);
    batch->start_monotonic_ns = MAX(next->start_monotonic_ns - offset, 0);
    batch->next_duration_ns = next->next_duration_ns;
    batch->is_last = next->is_last;
    batch->ends_command = next->ends_command;
    if (next->guest_clocks)
        add_guest_clocks(batch->guest_clocks, next->guest_clocks);
    if (next->host_clocks)
        add_host_clocks(batch->host_clocks, next->host_clocks);
    for (size_t i = 0; next->cpu_times && i < next->cpu_times->n_processes; i++)
        add_process(sum, &next->cpu_times->processes[i]);
}

/* By both clocks, the sum must cover no more than a seam that its batches do not. */
static bool joins(const struct header_sum *sum, const Virtprof__Batch *next, int64_t start)
{
    const Virtprof__Batch *batch = sum->details->batch;
    int64_t seam = start - sum->start - (int64_t)batch->duration_ns;
    int64_t gap =
        next->start_monotonic_ns - batch->start_monotonic_ns - (int64_t)batch->duration_ns;

    return llabs(seam) <= BATCH_SEAM && llabs(sum->seams + seam) <= BATCH_SEAM &&
           llabs(gap) <= BATCH_SEAM && can_follow(batch, next);
}

bool header_sum_add(struct header_sum *sum, const Virtprof__Sampling *sampling, int64_t start,
                    struct cursor packed, struct buffer *out)
{
    AUTO(details)
    Virtprof__RowDetails *details = virtprof__row_details__unpack(NULL, packed.size, packed.bytes);

    if (!details || !details->batch)
        return false;

    bool can_be_summed = is_ordinary(sampling, details);

    if (sum->details && can_be_summed && joins(sum, details->batch, start)) {
        extend(sum, details, start);
        return true;
    }
    header_sum_finish(sum, out);
    begin(sum, TAKE(details), start);
    if (!can_be_summed)
        header_sum_finish(sum, out);
    return true;
}

void header_sum_finish(struct header_sum *sum, struct buffer *out)
{
    AUTO(buffer) struct buffer packed = {0};

    if (!sum->details)
        return;
    details_append(&packed, sum->details);
    put_u64(out, sum->start);
    put_u32(out, sum->seams);
    buffer_append_uleb(out, sum->earlier_batches);
    put_bytes(out, packed.bytes, packed.size);
    details_free(sum->details);
    intern_release(&sum->processes);
    *sum = (struct header_sum){0};
}

struct cursor header_sum_take(struct cursor *headers, struct batch_header *header)
{
    header->start = (int64_t)cursor_u64(headers);
    header->seams = (int32_t)cursor_u32(headers);
    header->earlier_batches = cursor_uleb(headers);
    return take_bytes(headers);
}
