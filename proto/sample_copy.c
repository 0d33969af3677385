#include "proto/sample_copy.h"

#include "common/clock.h"

void sample_copier_release(struct sample_copier *copier)
{
    map_release(&copier->threads);
    map_release(&copier->frames);
    map_release(&copier->stacks);
}

bool sample_reader_next(struct sample_reader *reader)
{
    reader->sample++;
    while (!reader->track || reader->sample >= reader->track->n_stacks) {
        if (reader->tracks_begun == reader->batch->n_tracks)
            return false;
        reader->track = reader->batch->tracks[reader->tracks_begun++];
        reader->sample = 0;
        reader->time = reader->batch->start_monotonic_ns;
    }
    reader->time += (int64_t)reader->track->time_steps_us[reader->sample] * MICROSECOND;
    return true;
}

const struct segment_thread *sample_reader_thread(const struct sample_reader *reader)
{
    return &reader->segment->threads.items[reader->track->threads[reader->sample]];
}

const char *sample_reader_attributes(const struct sample_reader *reader)
{
    const Virtprof__Track *track = reader->track;

    return segment_string(reader->segment,
                          track->n_attributes ? track->attributes[reader->sample] : 0);
}

const struct segment_frame *sample_reader_leaf(const struct sample_reader *reader)
{
    const struct segment *segment = reader->segment;
    uint32_t stack = reader->track->stacks[reader->sample];

    return stack < STACK_FIRST ? NULL : &segment->frames.items[segment->stacks.items[stack].frame];
}

static const char *text_or_null(const struct segment *segment, uint32_t number)
{
    return number ? segment_string(segment, number) : NULL;
}

struct frame_description segment_describe_frame(const struct segment *segment,
                                                const struct segment_frame *frame)
{
    const struct segment_module *module = &segment->modules.items[frame->module];

    return (struct frame_description){
        .module_kind = module->kind,
        .path = segment_string(segment, module->path),
        .build_id = module->build_id,
        .build_id_size = module->build_id_size,
        .address = frame->address,
        .name = text_or_null(segment, frame->name),
        .depth = frame->depth,
        .kind = frame->kind,
        .file = text_or_null(segment, frame->file),
        .line = frame->line,
    };
}

static bool recall(const struct map *numbers, uint32_t old, uint32_t *new)
{
    uintptr_t known = (uintptr_t)map_get(numbers, old);

    *new = known - 1;
    return known;
}

static uint32_t remember(struct map *numbers, uint32_t old, uint32_t new)
{
    map_put(numbers, old, (void *)((uintptr_t) new + 1));
    return new;
}

static uint32_t copy_frame(struct sample_copier *copier, const struct segment *segment,
                           uint32_t number)
{
    uint32_t copy;

    if (recall(&copier->frames, number, &copy))
        return copy;

    struct frame_description frame =
        segment_describe_frame(segment, &segment->frames.items[number]);

    return remember(&copier->frames, number,
                    dictionary_add_frame(batch_writer_dictionary(copier->writer), &frame));
}

static uint32_t copy_stack(struct sample_copier *copier, const struct segment *segment,
                           uint32_t number)
{
    AUTO(array) ARRAY(uint32_t) unknown = {0};
    uint32_t copy = number;

    for (; number >= STACK_FIRST && !recall(&copier->stacks, number, &copy);
         copy = number = segment->stacks.items[number].caller)
        ARRAY_PUSH(&unknown, number);
    while (unknown.count) {
        number = unknown.items[--unknown.count];

        uint32_t frame = copy_frame(copier, segment, segment->stacks.items[number].frame);

        copy = remember(&copier->stacks, number,
                        dictionary_add_stack(batch_writer_dictionary(copier->writer), frame, copy));
    }
    return copy;
}

static uint32_t copy_thread(struct sample_copier *copier, const struct sample_reader *reader)
{
    const struct segment *segment = reader->segment;
    const struct segment_thread *thread = sample_reader_thread(reader);
    uint32_t number = thread - segment->threads.items, copy;

    if (recall(&copier->threads, number, &copy))
        return copy;

    struct thread_description description = {
        thread->pid,
        thread->tid,
        thread->process_start,
        segment_string(segment, thread->process_name),
        segment_string(segment, thread->thread_name),
        segment_string(segment, thread->labels),
    };

    return remember(&copier->threads, number,
                    dictionary_add_thread(batch_writer_dictionary(copier->writer), &description));
}

struct sample_description sample_copy(struct sample_copier *copier,
                                      const struct sample_reader *reader, bool copies_stack)
{
    const struct segment *segment = reader->segment;
    const Virtprof__Track *track = reader->track;
    size_t at = reader->sample;

    if (copier->source_segment != segment->start)
        sample_copier_release(copier);
    copier->source_segment = segment->start;

    struct sample_description sample = {
        .kind = track->kind,
        .cpu = track->cpu,
        .time = reader->time,
        .weight = track_weight(reader->batch, track, at),
        .thread = copy_thread(copier, reader),
        .stack = copies_stack ? copy_stack(copier, segment, track->stacks[at]) : STACK_COMPLETE,
        .sample_type = track->sample_type,
        .count = track_count(track, at),
        .attributes = text_or_null(segment, track->n_attributes ? track->attributes[at] : 0),
    };

    if (track->n_stack_attributes) {
        sample.stack_attribute_key = segment_string(segment, track->stack_attribute_key);
        sample.stack_attribute = copy_stack(copier, segment, track->stack_attributes[at]);
    }
    return sample;
}
