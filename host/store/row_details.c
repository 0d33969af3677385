#include "host/store/row_details.h"

#include "common/clock.h"
#include "host/store/row.h"
#include "report/profile/batch_loader.h"

#define DURATION_LIMIT (INT64_MAX / 4)

static bool is_time(int64_t time)
{
    return time >= 0 && time <= ROW_START_LIMIT;
}

bool details_are_sound(const Virtprof__Batch *batch, int64_t start)
{
    if (!batch || !batch->machine || !batch->sampling)
        return false;
    for (size_t i = 0; i < batch->n_notes; i++)
        if (batch->notes[i]->time_us > DURATION_LIMIT / MICROSECOND)
            return false;
    return batch->machine->n_labels <= LABEL_LIMIT && batch->duration_ns <= DURATION_LIMIT &&
           is_time(start) && is_time(batch->start_wall_ns) && is_time(batch->start_monotonic_ns);
}

Virtprof__RowDetails *details_unpack(struct cursor packed, int64_t start)
{
    AUTO(details)
    Virtprof__RowDetails *details = virtprof__row_details__unpack(NULL, packed.size, packed.bytes);

    return details && details_are_sound(details->batch, start) ? TAKE(details) : NULL;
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

bool details_add_header(struct profile *profile, const Virtprof__RowDetails *details,
                        struct batch_header *header)
{
    struct ticks ticks = {details->used_weight, details->stolen_weight, details->stolen_samples};

    return batch_loader_add_header(profile, details->batch, ticks, header);
}
