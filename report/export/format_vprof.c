/*
 * A recording of what the filter chose. Each batch keeps its clocks, losses and notes. Runs get new
 * ids, since a store or a report that also has the whole would take the part for a damaged copy.
 */
#include "report/export/formats.h"
#include "report/export/sample_times.h"
#include "report/profile/redaction.h"

#include "common/cli/number_format.h"
#include "common/file.h"
#include "common/log.h"
#include "common/map.h"
#include "common/text.h"
#include "proto/batch_writer.h"
#include "proto/framing.h"
#include "report/profile/unsampled.h"

#include <string.h>

#define PIECE_LIMIT 1000

struct exported_batch {
    const struct profile_batch *kept;
    const char *guest_name;
    ARRAY(struct profile_sample) samples;
};

struct recording_export {
    struct profile *profile;
    FILE *out;
    struct codec *codec;

    /* The open run. */
    uint8_t run_id[RUN_ID_SIZE];
    uint64_t number; /* of its last batch */
    bool has_start;
    Virtprof__Machine machine;
    Virtprof__Label labels[LABEL_LIMIT], *label_list[LABEL_LIMIT];
    struct batch_writer *writer;
    struct map frames, stacks; /* the segment's numbers, each plus 1 */
};

static void forget_segment(struct recording_export *export)
{
    map_release(&export->frames);
    map_release(&export->stacks);
}

static void recording_export_auto(struct recording_export *export)
{
    forget_segment(export);
    batch_writer_free(export->writer);
    codec_free(export->codec);
}

static void put_message(struct recording_export *export, Virtprof__Message *message)
{
    AUTO(buffer) struct buffer frame = {0};
    struct error error;

    message->run_id = (ProtobufCBinaryData){RUN_ID_SIZE, export->run_id};
    if (frame_write(export->codec, message, &frame, &error))
        fwrite(frame.bytes, 1, frame.size, export->out);
    else
        log_warning("the recording lacks a batch: %s", error.message);
}

static void end_run(struct recording_export *export)
{
    Virtprof__Message message = VIRTPROF__MESSAGE__INIT;
    Virtprof__End end = VIRTPROF__END__INIT;

    end.last_batch = export->number;
    message.body_case = VIRTPROF__MESSAGE__BODY_END;
    message.end = &end;
    put_message(export, &message);
    export->number = 0;
}

static void start_segment(struct recording_export *export, const struct profile_guest *guest)
{
    Virtprof__Machine *machine = &export->machine;

    virtprof__machine__init(machine);
    machine->hostname = (char *)guest->name;
    machine->platform = (char *)guest->platform;
    machine->architecture = (char *)guest->architecture;
    machine->instance_type = (char *)guest->instance_type;
    machine->labels = export->label_list;
    machine->n_labels = MIN(guest->label_count, (size_t)LABEL_LIMIT);
    for (size_t i = 0; i < machine->n_labels; i++) {
        virtprof__label__init(machine->labels[i] = &export->labels[i]);
        machine->labels[i]->key = (char *)guest->labels[i].key;
        machine->labels[i]->value = (char *)guest->labels[i].value;
    }
    forget_segment(export);
    batch_writer_free(export->writer);
    export->writer = batch_writer_new(machine, export->number + 1);
}

static Virtprof__FrameKind kind_number(const struct frame_kind *kind, Virtprof__ModuleKind module)
{
    uint32_t number = 0;

    while (number < UINT8_MAX && frame_kind_of(number, module) != kind)
        number++;
    return number;
}

static uint32_t copy_frame(struct recording_export *export, uint32_t number)
{
    const struct profile_frame *frame = &export->profile->frames.items[number];
    const struct profile_module *module = &export->profile->modules.items[frame->module];
    const struct profile_function *function = &export->profile->functions.items[frame->function];

    if (!map_get(&export->frames, number)) {
        struct frame_description copy = {
            .module_kind = module->kind,
            .path = module->path,
            .build_id = module->build_id,
            .build_id_size = module->build_id_size,
            .address = frame->address,
            .name = function->raw_name,
            .depth = *function->raw_name ? 0 : frame->address - function->start,
            .kind = kind_number(function->kind, module->kind),
            .file = frame->file,
            .line = frame->line,
        };
        uintptr_t sent = dictionary_add_frame(batch_writer_dictionary(export->writer), &copy);

        map_put(&export->frames, number, (void *)(sent + 1));
    }
    return (uintptr_t)map_get(&export->frames, number) - 1;
}

static uint32_t copy_stack(struct recording_export *export, uint32_t stack)
{
    const struct profile_stack *stacks = export->profile->stacks.items;
    AUTO(array) ARRAY(uint32_t) missing = {0};

    for (; stack >= STACK_FIRST && !map_get(&export->stacks, stack); stack = stacks[stack].caller)
        ARRAY_PUSH(&missing, stack);

    uintptr_t sent = stack < STACK_FIRST ? stack : (uintptr_t)map_get(&export->stacks, stack) - 1;

    while (missing.count) {
        stack = missing.items[--missing.count];
        sent = dictionary_add_stack(batch_writer_dictionary(export->writer),
                                    copy_frame(export, stacks[stack].frame), sent);
        map_put(&export->stacks, stack, (void *)(sent + 1));
    }
    return sent;
}

static void copy_sample(struct recording_export *export, const struct profile_batch *batch,
                        const struct profile_sample *sample, int64_t monotonic_offset)
{
    const struct profile *profile = export->profile;
    const struct profile_sampling *main = &profile->samplings.items[batch->sampling];
    const struct profile_thread *thread = &profile->threads.items[sample->thread];
    const struct profile_process *process = &profile->processes.items[thread->process];
    enum exit_part exit_part = profile->samplings.items[sample->sampling].exit_part;
    struct thread_description owner = {process->pid,  thread->tid,  process->start,
                                       process->name, thread->name, thread->labels};
    struct sample_description copy = {
        .kind = sample->sampling == batch->sampling ? sample->kind : VIRTPROF__KIND__KIND_OTHER,
        .cpu = sample->cpu,
        .time = sample->time + monotonic_offset,
        .weight = exit_part == EXITS_COUNTED ? sample->count : sample->weight,
        .count = exit_part ? 1 : sample->count,
        .thread = dictionary_add_thread(batch_writer_dictionary(export->writer), &owner),
        .stack = copy_stack(export, sample->stack),
        .attributes = *thread->attributes ? thread->attributes : NULL,
    };

    for (size_t i = 0; i < main->other_count; i++)
        copy.sample_type = main->others[i] == sample->sampling ? i + 1 : copy.sample_type;
    batch_writer_add(export->writer, &copy);
}

/* With `header`, this is the last part of its batch, and takes all but the samples from there. */
static void put_batch(struct recording_export *export, Virtprof__Batch *closed,
                      const Virtprof__Batch *header)
{
    Virtprof__Message message = VIRTPROF__MESSAGE__INIT;
    Virtprof__Batch batch = batch_with_samples_of(header ? *header : *closed, closed);

    export->number = closed->number;
    batch.start_wall_ns = closed->start_wall_ns;
    batch.start_monotonic_ns = closed->start_monotonic_ns;
    batch.duration_ns = closed->duration_ns;
    message.body_case = VIRTPROF__MESSAGE__BODY_BATCH;
    message.batch = &batch;
    put_message(export, &message);
    if (batch_writer_next(export->writer))
        forget_segment(export);
}

/* Gives them the names that profile_redact() has left. */
static void rename_neighbours(const struct profile *profile, const struct exported_batch *batch,
                              Virtprof__HostClocks *clocks)
{
    size_t count;
    const struct clock_reading *reading = profile_readings(profile, batch->guest_name, &count);

    for (; count && (reading->start != batch->kept->start || !reading->neighbour_count); count--)
        reading++;
    for (size_t i = 0; i < clocks->n_neighbours; i++) {
        Virtprof__Neighbour *neighbour = clocks->neighbours[i];

        if (neighbour->name != protobuf_c_empty_string)
            free(neighbour->name);
        neighbour->name = text_copy(
            count && i < reading->neighbour_count ? reading->neighbours[i].name : UNKNOWN_FRAME);
    }
}

/* Takes out what speaks of more than the filter chose. */
static void narrow_header(const struct recording_export *export, const struct exported_batch *batch,
                          Virtprof__Batch *header)
{
    const struct profile_filter *filter = export->profile->filter;
    bool is_cut = (uint64_t)(batch->kept->end - batch->kept->start) < header->duration_ns;

    if (is_cut || filter_chooses_processes(filter) || filter_judges_stacks(filter) ||
        filter->threads.count || filter->events.count || filter->wants_exits)
        header->cpu_times = NULL;
    if (is_cut) {
        header->guest_clocks = NULL;
        header->host_clocks = NULL;
    }
    if (header->host_clocks)
        rename_neighbours(export->profile, batch, header->host_clocks);
    header->ends_command &= export->has_start && !is_cut;
}

static void copy_samples(struct recording_export *export, const struct exported_batch *batch,
                         const Virtprof__Batch *header)
{
    const struct profile_batch *kept = batch->kept;
    int64_t wall_offset = kept->start - header->start_monotonic_ns;
    AUTO(sample_spreader)
    struct sample_spreader spreader = {export->profile, batch->samples.items, batch->samples.count,
                                       .piece_limit =
                                           header->sampling->is_untimed ? 1 : PIECE_LIMIT};

    batch_writer_begin(export->writer, header->start_monotonic_ns);
    for (struct profile_sample sample; sample_spreader_next(&spreader, &sample);) {
        if (batch_writer_is_full(export->writer, 0))
            put_batch(export,
                      batch_writer_close(export->writer, header->sampling,
                                         sample.time - wall_offset, wall_offset),
                      NULL);
        copy_sample(export, kept, &sample, -wall_offset);
    }
    put_batch(
        export,
        batch_writer_close(export->writer, header->sampling, kept->end - wall_offset, wall_offset),
        header);
}

static bool is_same_run(const struct exported_batch *one, const struct exported_batch *other)
{
    return one->guest_name == other->guest_name && one->kept->run_id == other->kept->run_id;
}

static void copy_batch(struct recording_export *export, const struct exported_batch *before,
                       const struct exported_batch *batch, bool is_last)
{
    const struct profile_batch *kept = batch->kept;
    Virtprof__Batch *unpacked =
        must_have(virtprof__batch__unpack(NULL, kept->header_size, kept->header));
    Virtprof__Batch header = *unpacked;
    uint64_t missing = before ? kept->number - MIN(before->kept->number + 1, kept->number) : 0;

    if (!before) {
        file_read_random(export->run_id, RUN_ID_SIZE);
        export->has_start = kept->number == 1;
    }
    /* Batches that the source lacks are missing here too, so that a report tells of them. */
    export->number += missing;
    if (!before || missing || before->kept->guest != kept->guest)
        start_segment(export, &export->profile->guests.items[kept->guest]);
    narrow_header(export, batch, &header);
    header.is_last |= is_last;
    header.next_duration_ns = is_last ? 0 : header.next_duration_ns;
    copy_samples(export, batch, &header);
    if (is_last)
        end_run(export);
    virtprof__batch__free_unpacked(unpacked, NULL);
}

static int by_run(const void *one, const void *other)
{
    const struct exported_batch *a = one, *b = other;
    int order = strcmp(a->guest_name, b->guest_name);

    order = order ?: memcmp(a->kept->run_id, b->kept->run_id, RUN_ID_SIZE);
    return order ?: COMPARE(a->kept->number, b->kept->number);
}

/* A batch of the host's goes by the labels of the domain's agent, and may have been left out. */
static bool is_chosen(const struct profile *profile, const struct profile_batch *batch)
{
    const struct profile_sampling *sampling = &profile->samplings.items[batch->sampling];
    size_t count;

    return batch->run ? sampling->has_coverage || sampling->other_count
                      : profile_readings(profile, profile->guests.items[batch->guest].name,
                                         &count) != NULL;
}

/* One for each of the profile's batches. */
static struct exported_batch *sort_samples(struct profile *profile)
{
    struct exported_batch *batches = allocate(profile->batches.count, sizeof(*batches));
    uint64_t left_out = 0;

    batches_sort(profile);
    for (size_t i = 0; i < profile->batches.count; i++) {
        batches[i].kept = &profile->batches.items[i];
        batches[i].guest_name = profile->guests.items[batches[i].kept->guest].name;
    }
    ARRAY_EACH (sample, &profile->samples) {
        const struct profile_batch *batch = batch_of_sample(profile, sample);

        if (!batch)
            left_out += sample->count;
        else if (!sample_is_unsampled(profile, sample))
            ARRAY_PUSH(&batches[batch - profile->batches.items].samples, *sample);
    }
    if (left_out)
        log_warning("left out %s samples whose batches lie beyond the range",
                    format_count(left_out).text);
    array_sort(batches, profile->batches.count, sizeof(*batches), by_run);
    return batches;
}

void write_vprof(const struct view *view, FILE *out)
{
    struct profile *profile = view->profile;
    AUTO(recording_export) struct recording_export export = {profile, out, .codec = codec_new()};
    AUTO_FREE struct exported_batch *batches = sort_samples(profile);
    AUTO(buffer) struct buffer preamble = {0};
    size_t count = 0;

    profile_redact(profile);
    frame_write_preamble(&preamble);
    fwrite(preamble.bytes, 1, preamble.size, out);
    for (size_t i = 0; i < profile->batches.count; i++)
        if (batches[i].samples.count || is_chosen(profile, batches[i].kept))
            batches[count++] = batches[i];
    for (struct exported_batch *batch = batches; batch < batches + count; batch++) {
        bool goes_on = batch > batches && is_same_run(batch - 1, batch);

        if (!ferror(out))
            copy_batch(&export, goes_on ? batch - 1 : NULL, batch,
                       batch + 1 == batches + count || !is_same_run(batch, batch + 1));
        ARRAY_RELEASE(&batch->samples);
    }
}
