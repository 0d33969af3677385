#include "report/profile/batch_loader.h"

#include "common/clock.h"
#include "common/hash.h"
#include "common/map.h"
#include "common/text.h"
#include "proto/exit_names.h"
#include "report/profile/gaps.h"
#include "report/profile/profile_index.h"
#include "report/profile/unsampled.h"

#include <string.h>

void batch_loader_release(struct batch_loader *loader)
{
    ARRAY_RELEASE(&loader->modules);
    ARRAY_RELEASE(&loader->threads);
    ARRAY_RELEASE(&loader->frames);
    ARRAY_RELEASE(&loader->stacks);
}

uint32_t batch_loader_add_machine(struct profile *profile, const Virtprof__Machine *machine,
                                  const char *name, const char *host)
{
    struct label labels[LABEL_LIMIT];
    struct profile_guest guest = {
        .name = name ?: machine->hostname,
        .host = host,
        .platform = machine->platform,
        .architecture = machine->architecture,
        .instance_type = machine->instance_type,
        .labels = labels,
        .label_count = MIN(machine->n_labels, LABEL_LIMIT),
    };

    for (size_t i = 0; i < guest.label_count; i++)
        labels[i] = (struct label){machine->labels[i]->key, machine->labels[i]->value};
    return profile_add_guest(profile, guest);
}

/* A report could take a time for CPU time, so only counts and exits are understood. */
static uint32_t load_other_type(struct profile *profile, const Virtprof__Sampling *main,
                                const Virtprof__SampleType *type)
{
    struct profile_sampling sampling = {
        .sampler = main->sampler,
        .reason = main->reason,
        .event = type->event,
        .period = type->period,
        .largest_block = type->largest_block,
        .counts_events = true,
        .user_only = main->user_only,
        .is_of_host = text_equal(main->sampler, HOST_SAMPLER),
        .is_imported = main->is_imported,
        .is_untimed = main->is_untimed,
        .is_secondary = main->is_imported,
    };
    bool is_count = type->unit == VIRTPROF__UNIT__UNIT_EVENTS;

    if (text_equal(type->event, EXIT_EVENT)) {
        sampling.exit_part = is_count ? EXITS_COUNTED : EXITS_TIMED;
        sampling.counts_events = false;
    }
    return is_count || sampling.exit_part ? profile_add_sampling(profile, sampling) : NO_SAMPLING;
}

static uint32_t load_sampling(struct profile *profile, const Virtprof__Sampling *sent)
{
    uint32_t others[SAMPLE_TYPE_LIMIT];
    struct profile_sampling sampling = {
        .sampler = sent->sampler,
        .reason = sent->reason,
        .event = sent->event,
        .period = sent->period,
        .window_samples = sent->window_samples,
        .largest_block = sent->largest_block,
        .counts_events = sent->unit != VIRTPROF__UNIT__UNIT_NANOSECONDS,
        .user_only = sent->user_only,
        .sees_stolen = sent->sees_stolen,
        .off_cpu = sent->off_cpu,
        .is_of_host = text_equal(sent->sampler, HOST_SAMPLER),
        .is_imported = sent->is_imported,
        .is_untimed = sent->is_untimed,
        .others = others,
        .other_count = MIN(sent->n_other_types, SAMPLE_TYPE_LIMIT),
    };

    for (size_t i = 0; i < sampling.other_count; i++)
        others[i] = load_other_type(profile, sent, sent->other_types[i]);

    return profile_add_sampling(profile, sampling);
}

struct batch_header batch_header_of(const uint8_t *run_id, uint32_t guest, int64_t start)
{
    struct batch_header header = {.guest = guest, .start = start};

    memcpy(header.run_id, run_id, RUN_ID_SIZE);
    return header;
}

static void extend_run(struct profile *profile, const struct batch_header *header,
                       const Virtprof__Batch *batch)
{
    struct profile_run *run = &profile->runs.items[header->run - 1];
    struct profile_span span =
        profile_fit_span(profile, header->guest, header->start, header->start + header->duration);

    if (!batch->sampling->is_untimed || batch->number == 1)
        run->duration += MIN(span.end - span.start - header->seams, INT64_MAX - run->duration);
    run->is_untimed |= batch->sampling->is_untimed;
    run->has_start |= batch->number - header->earlier_batches == 1;
    run->is_cut |= span.end - span.start < header->duration;
    run->tells_of_command |= batch->is_last || batch->next_duration_ns;
    run->ends_command |= batch->ends_command;
}

static void keep_batch(struct profile *profile, const struct batch_header *header,
                       Virtprof__Batch batch)
{
    int64_t end = header->start + header->duration;

    if (!profile->keeps_batches || !profile_wants_span(profile, header->start, end))
        return;
    batch.machine = NULL;
    batch.dictionary = NULL;
    batch.n_tracks = 0;

    struct profile_span span = profile_fit_span(profile, header->guest, header->start, end);
    size_t size = virtprof__batch__get_packed_size(&batch);
    AUTO_FREE uint8_t *packed = allocate(size, 1);

    virtprof__batch__pack(&batch, packed);
    ARRAY_PUSH(&profile->batches,
               (struct profile_batch){profile_keep(profile, header->run_id, RUN_ID_SIZE),
                                      batch.number, header->guest, header->sampling, header->run,
                                      span.start, span.end, profile_keep(profile, packed, size),
                                      size});
}

static void add_thinned_span(struct profile *profile, const struct batch_header *header)
{
    int64_t start = header->start, end = start + header->duration;

    if (profile->guests.items[header->guest].rejection || !profile_wants_span(profile, start, end))
        return;
    profile->thinned_start = profile->thinned_end ? MIN(profile->thinned_start, start) : start;
    profile->thinned_end = MAX(profile->thinned_end, end);
    profile->is_widened_to_hours |=
        header->earlier_batches && profile_exceeds_range(profile, start, end);
}

static void add_notes(struct profile *profile, const struct batch_header *header,
                      const Virtprof__Batch *batch)
{
    for (size_t i = 0; i < batch->n_notes; i++)
        profile_repeat_note(profile,
                            (struct profile_note){
                                profile->guests.items[header->guest].name,
                                header->start + (int64_t)batch->notes[i]->time_us * MICROSECOND,
                                batch->notes[i]->text,
                                header->note_repeats ? header->note_repeats[i] : 0,
                            });
}

bool batch_loader_add_header(struct profile *profile, const Virtprof__Batch *batch,
                             struct ticks ticks, struct batch_header *header)
{
    uint32_t guest = header->guest;
    int64_t start = header->start;
    bool is_of_host = text_equal(batch->sampling->sampler, HOST_SAMPLER);

    header->number = batch->number;
    header->sampling = load_sampling(profile, batch->sampling);
    header->duration = (int64_t)batch->duration_ns;
    header->wall_start = batch->start_wall_ns;
    header->monotonic_start = batch->start_monotonic_ns;
    profile->guests.items[guest].booted = start - batch->start_monotonic_ns;
    header->has_losses = batch->n_losses;
    header->weight = ticks.used + ticks.stolen;
    batch_clocks_load(profile, batch, ticks, header);
    if (header->is_thinned)
        add_thinned_span(profile, header);
    if (is_of_host && (batch->host_clocks || !*batch->sampling->event)) {
        keep_batch(profile, header, *batch);
        return false;
    }
    header->run = profile_add_run(profile, guest, header->run_id, RUN_ID_SIZE);
    if (!is_of_host)
        gaps_add_batch(profile, header, batch);
    if (!profile_add_coverage(profile, guest, header->sampling, start, start + header->duration))
        return false;
    keep_batch(profile, header, *batch);
    if (!is_of_host) {
        extend_run(profile, header, batch);
        unsampled_add_batch(profile, header, batch);
    }
    for (size_t i = 0; i < batch->n_losses; i++)
        profile_add_loss(profile, batch->losses[i]->cause, batch->losses[i]->count);
    add_notes(profile, header, batch);
    return true;
}

static void load_threads(struct batch_loader *loader, struct profile *profile,
                         const struct batch_header *header, const struct segment *segment)
{
    for (size_t i = loader->threads.count; i < segment->threads.count; i++) {
        const struct segment_thread *sent = &segment->threads.items[i];
        struct profile_process process = {
            .guest = header->guest,
            .pid = sent->pid,
            .start = sent->process_start,
            .name = segment_string(segment, sent->process_name),
        };
        struct profile_thread thread = {profile_add_process(profile, process), sent->tid,
                                        segment_string(segment, sent->thread_name),
                                        .labels = segment_string(segment, sent->labels),
                                        .run = header->run};

        ARRAY_PUSH(&loader->threads, profile_add_thread(profile, thread));
    }
}

static void load_code(struct batch_loader *loader, struct profile *profile,
                      const struct segment *segment)
{
    for (size_t i = loader->modules.count; i < segment->modules.count; i++) {
        const struct segment_module *sent = &segment->modules.items[i];
        struct profile_module module = {
            .kind = sent->kind,
            .path = segment_string(segment, sent->path),
            .build_id = sent->build_id,
            .build_id_size = sent->build_id_size,
        };

        ARRAY_PUSH(&loader->modules, profile_add_module(profile, module));
    }
    for (size_t i = loader->frames.count; i < segment->frames.count; i++) {
        const struct segment_frame *sent = &segment->frames.items[i];
        struct source_frame frame = {
            .module = loader->modules.items[sent->module],
            .address = sent->address,
            .depth = sent->depth,
            .raw_name = segment_string(segment, sent->name),
            .file = segment_string(segment, sent->file),
            .kind = sent->kind,
            .line = sent->line,
        };

        ARRAY_PUSH(&loader->frames, profile_add_frame(profile, frame));
    }
    for (size_t i = loader->stacks.count; i < segment->stacks.count; i++) {
        const struct segment_stack *sent = &segment->stacks.items[i];
        uint32_t stack = i;

        if (i >= STACK_FIRST)
            stack = profile_add_stack(profile, loader->frames.items[sent->frame],
                                      loader->stacks.items[sent->caller]);
        ARRAY_PUSH(&loader->stacks, stack);
    }
}

/* `known` has the answers for this track so far, each plus one. */
static uint32_t add_attributes(struct profile *profile, uint32_t number,
                               const struct segment *segment, const Virtprof__Track *track,
                               size_t sample, struct map *known)
{
    uint32_t parts[] = {number, track->n_attributes ? track->attributes[sample] : 0,
                        track->n_stack_attributes ? track->stack_attributes[sample] : 0};
    uint64_t key = hash_bytes(parts, sizeof(parts));

    if (!map_get(known, key)) {
        struct profile_thread thread = profile->threads.items[number];
        AUTO_FREE char *attributes = segment_attributes(segment, track, sample);

        thread.attributes = attributes;
        map_put(known, key, (void *)((uintptr_t)profile_add_thread(profile, thread) + 1));
    }
    return (uintptr_t)map_get(known, key) - 1;
}

/* A wait is told when it has ended, or has been found going on. This leaves its part in the range.
 */
static struct profile_sample cut_wait(const struct profile_filter *filter,
                                      struct profile_sample wait)
{
    int64_t start = MAX(wait.time - (int64_t)MIN(wait.weight, (uint64_t)wait.time), filter->since);
    int64_t end = MIN(wait.time, filter->until ?: INT64_MAX);

    if (start < end && (filter->since || filter->until)) {
        wait.weight = end - start;
        wait.time = MIN(wait.time, (filter->until ?: INT64_MAX) - 1);
    } else if (wait.weight && wait.time == filter->since) {
        wait.time--; /* it ended as the range began */
    }
    return wait;
}

static bool is_wait(uint32_t kind)
{
    return kind == SAMPLE_BLOCKED || kind == SAMPLE_RUNNABLE;
}

/* Whether a batch after the range tells of a wait that began before its end. */
static bool reaches_back(const struct profile *profile, const Virtprof__Batch *batch, int64_t start)
{
    int64_t until = profile->filter->until;

    for (size_t i = 0; until && start >= until && i < batch->n_tracks; i++)
        for (size_t at = 0; is_wait(batch->tracks[i]->kind) && at < batch->tracks[i]->n_stacks;
             at++)
            if (track_weight(batch, batch->tracks[i], at) > (uint64_t)(start - until))
                return true;
    return false;
}

/* `sample` comes with the batch's start and sampling. */
static void load_track(const struct batch_loader *loader, struct profile *profile,
                       const struct segment *segment, const Virtprof__Batch *batch,
                       const Virtprof__Track *track, struct profile_sample sample)
{
    bool has_attributes = profile->keeps_attributes && track_has_attributes(track);
    AUTO(map) struct map known = {0};

    profile_set_kind(profile, &sample, track_series_kind(track));
    sample.cpu = MIN(track->cpu, UINT16_MAX);
    for (size_t i = 0; i < track->n_stacks; i++) {
        sample.time += (int64_t)track->time_steps_us[i] * MICROSECOND;
        sample.thread = loader->threads.items[track->threads[i]];
        if (has_attributes)
            sample.thread = add_attributes(profile, sample.thread, segment, track, i, &known);
        sample.stack = loader->stacks.items[track->stacks[i]];
        sample.weight = track_weight(batch, track, i);
        sample.count = track_count(track, i);
        if (overlap_keeps(profile, &sample))
            profile_add_sample(profile,
                               is_wait(sample.kind) ? cut_wait(profile->filter, sample) : sample);
    }
}

void batch_loader_add_batch(struct batch_loader *loader, struct profile *profile,
                            const struct segment *segment, const Virtprof__Batch *batch,
                            struct batch_header header)
{
    if (!batch_loader_add_header(profile, batch, ticks_in(batch), &header) &&
        !reaches_back(profile, batch, header.start))
        return;

    struct profile_sample first = {.time = header.start, .sampling = header.sampling};

    load_threads(loader, profile, &header, segment);
    load_code(loader, profile, segment);
    overlap_begin(profile, &header);
    for (size_t i = 0; i < batch->n_tracks; i++)
        load_track(loader, profile, segment, batch, batch->tracks[i], first);
    overlap_end(profile);
}
