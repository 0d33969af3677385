#include "proto/segment.h"

#include "common/clock.h"
#include "proto/label_set.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

bool segment_can_take(const struct segment *segment, const Virtprof__Batch *batch)
{
    return batch->number == batch->segment_start ||
           (segment->machine && batch->segment_start == segment->start &&
            batch->number == segment->next_batch);
}

const char *segment_string(const struct segment *segment, uint32_t number)
{
    return (const char *)segment->string_bytes.bytes + segment->string_offsets.items[number];
}

size_t segment_memory(const struct segment *segment)
{
    return segment->string_bytes.size + segment->string_offsets.count * sizeof(uint32_t) +
           segment->modules.count * sizeof(struct segment_module) +
           segment->threads.count * sizeof(struct segment_thread) +
           segment->frames.count * sizeof(struct segment_frame) +
           segment->stacks.count * sizeof(struct segment_stack);
}

void segment_release(struct segment *segment)
{
    virtprof__machine__free_unpacked(segment->machine, NULL);
    ARRAY_RELEASE(&segment->string_offsets);
    buffer_release(&segment->string_bytes);
    ARRAY_RELEASE(&segment->modules);
    ARRAY_RELEASE(&segment->threads);
    ARRAY_RELEASE(&segment->frames);
    ARRAY_RELEASE(&segment->stacks);
    *segment = (struct segment){0};
}

/* Outermost first. Of a long stack, the inner frames are kept. */
static void fold_stack(const struct segment *segment, uint32_t stack, struct buffer *folded)
{
    AUTO(array) ARRAY(char *) frames = {0};

    for (size_t size = 0; stack >= STACK_FIRST && size < STRING_SIZE_LIMIT;
         stack = segment->stacks.items[stack].caller) {
        const struct segment_frame *frame =
            &segment->frames.items[segment->stacks.items[stack].frame];
        uint32_t place = frame->file ?: segment->modules.items[frame->module].path;

        if (frame->kind == VIRTPROF__FRAME_KIND__FRAME_KIND_RUNTIME ||
            frame->kind == VIRTPROF__FRAME_KIND__FRAME_KIND_GUESS)
            continue;
        ARRAY_PUSH(&frames, label_frame(segment_string(segment, place),
                                        segment_string(segment, frame->name)));
        size += strlen(frames.items[frames.count - 1]) + 1;
    }
    while (frames.count--) {
        buffer_printf(folded, "%s%s", frames.items[frames.count], frames.count ? ";" : "");
        free(frames.items[frames.count]);
    }
}

char *segment_attributes(const struct segment *segment, const Virtprof__Track *track, size_t sample)
{
    const char *sent = segment_string(segment, track->n_attributes ? track->attributes[sample] : 0);
    AUTO(buffer) struct buffer folded = {0};
    struct buffer set = {0};

    if (track->n_stack_attributes)
        fold_stack(segment, track->stack_attributes[sample], &folded);
    if (folded.size)
        label_set_add(&set, segment_string(segment, track->stack_attribute_key),
                      buffer_text(&folded));
    buffer_append(&set, sent, strlen(sent));
    return buffer_text(&set);
}

uint64_t batch_sample_count(const Virtprof__Batch *batch)
{
    uint64_t count = 0;

    /* The batch may not have been checked. */
    for (size_t i = 0; i < batch->n_tracks; i++)
        for (size_t at = 0; at < batch->tracks[i]->n_stacks; at++)
            count += at < batch->tracks[i]->n_counts ? batch->tracks[i]->counts[at] : 1;
    return count;
}

static bool is_short(const char *text)
{
    return strlen(text) <= STRING_SIZE_LIMIT;
}

static bool is_string(const struct segment *segment, uint32_t number)
{
    return number < segment->string_offsets.count;
}

static void push_string(struct segment *segment, const uint8_t *bytes, size_t size)
{
    ARRAY_PUSH(&segment->string_offsets, segment->string_bytes.size);
    buffer_append(&segment->string_bytes, bytes, size);
    buffer_append(&segment->string_bytes, "", 1);
}

static bool is_period(uint64_t period)
{
    return period && period <= SAMPLE_WEIGHT_LIMIT;
}

static bool check_sampling(UNUSED struct segment *segment, const Virtprof__Batch *batch)
{
    const Virtprof__Sampling *sampling = batch->sampling;

    if (!sampling || sampling->n_other_types > SAMPLE_TYPE_LIMIT)
        return false;
    for (size_t i = 0; i < sampling->n_other_types; i++)
        if (!is_period(sampling->other_types[i]->period) ||
            !is_short(sampling->other_types[i]->event))
            return false;
    return is_period(sampling->period) && is_short(sampling->sampler) &&
           is_short(sampling->reason) && is_short(sampling->event);
}

static bool check_header(UNUSED struct segment *segment, const Virtprof__Batch *batch)
{
    for (size_t i = 0; i < batch->n_notes; i++)
        if (!is_short(batch->notes[i]->text) ||
            batch->notes[i]->time_us > BATCH_DURATION_LIMIT / MICROSECOND)
            return false;
    for (size_t i = 0; i < batch->n_losses; i++)
        if (batch->losses[i]->count > SAMPLE_WEIGHT_LIMIT)
            return false;
    return batch->number && batch->number <= BATCH_TIME_LIMIT && batch->n_notes <= NOTE_LIMIT &&
           batch->duration_ns <= BATCH_DURATION_LIMIT && batch->start_wall_ns >= 0 &&
           batch->start_wall_ns <= BATCH_TIME_LIMIT && batch->start_monotonic_ns >= 0 &&
           batch->start_monotonic_ns <= BATCH_TIME_LIMIT;
}

static bool take_machine(struct segment *segment, const Virtprof__Batch *batch)
{
    const Virtprof__Machine *machine = batch->machine;

    if (batch->number != batch->segment_start)
        return true;
    /* The size also bounds fields that this version does not know. */
    if (!machine || machine->n_labels > LABEL_LIMIT ||
        virtprof__machine__get_packed_size(machine) > 4 * STRING_SIZE_LIMIT)
        return false;

    uint8_t packed[4 * STRING_SIZE_LIMIT];
    size_t size = virtprof__machine__pack(machine, packed);

    segment_release(segment);
    segment->start = batch->number;
    segment->machine = must_have(virtprof__machine__unpack(NULL, size, packed));
    push_string(segment, NULL, 0);
    while (segment->stacks.count < STACK_FIRST)
        ARRAY_PUSH(&segment->stacks, (struct segment_stack){0});
    return true;
}

static bool take_strings(struct segment *segment, const Virtprof__Dictionary *dictionary)
{
    for (size_t i = 0; i < dictionary->n_strings; i++) {
        const ProtobufCBinaryData *string = &dictionary->strings[i];

        if (string->len > STRING_SIZE_LIMIT ||
            (string->len && memchr(string->data, 0, string->len)))
            return false;
        push_string(segment, string->data, string->len);
    }
    return true;
}

static bool take_modules(struct segment *segment, const Virtprof__Dictionary *dictionary)
{
    for (size_t i = 0; i < dictionary->n_modules; i++) {
        const Virtprof__Module *sent = dictionary->modules[i];
        struct segment_module module = {sent->kind, sent->path, sent->build_id.len, {0}};

        if (!is_string(segment, sent->path) || sent->build_id.len > BUILD_ID_LIMIT)
            return false;
        if (sent->build_id.len)
            memcpy(module.build_id, sent->build_id.data, sent->build_id.len);
        ARRAY_PUSH(&segment->modules, module);
    }
    return true;
}

static bool take_threads(struct segment *segment, const Virtprof__Dictionary *dictionary)
{
    for (size_t i = 0; i < dictionary->n_threads; i++) {
        const Virtprof__Thread *sent = dictionary->threads[i];

        if (!is_string(segment, sent->process_name) || !is_string(segment, sent->thread_name) ||
            !is_string(segment, sent->labels))
            return false;
        ARRAY_PUSH(&segment->threads,
                   (struct segment_thread){sent->pid, sent->tid, sent->process_name,
                                           sent->thread_name, sent->labels, sent->process_start});
    }
    return true;
}

static bool is_optional_column(size_t length, size_t count)
{
    return !length || length == count;
}

static bool take_frames(struct segment *segment, const Virtprof__Dictionary *dictionary)
{
    size_t count = dictionary->n_frame_modules;

    if (dictionary->n_frame_addresses != count || dictionary->n_frame_names != count ||
        dictionary->n_frame_depths != count ||
        !is_optional_column(dictionary->n_frame_kinds, count) ||
        !is_optional_column(dictionary->n_frame_files, count) ||
        !is_optional_column(dictionary->n_frame_lines, count))
        return false;
    for (size_t i = 0; i < count; i++) {
        struct segment_frame frame = {
            .module = dictionary->frame_modules[i],
            .name = dictionary->frame_names[i],
            .address = dictionary->frame_addresses[i],
            .depth = dictionary->frame_depths[i],
            .kind = dictionary->n_frame_kinds ? dictionary->frame_kinds[i] : 0,
            .file = dictionary->n_frame_files ? dictionary->frame_files[i] : 0,
            .line = dictionary->n_frame_lines ? dictionary->frame_lines[i] : 0,
        };

        if (frame.module >= segment->modules.count || !is_string(segment, frame.name) ||
            !is_string(segment, frame.file) || frame.depth > frame.address)
            return false;
        ARRAY_PUSH(&segment->frames, frame);
    }
    return true;
}

static bool take_stacks(struct segment *segment, const Virtprof__Dictionary *dictionary)
{
    if (dictionary->n_stack_caller_steps != dictionary->n_stack_frames)
        return false;
    for (size_t i = 0; i < dictionary->n_stack_frames; i++) {
        uint32_t frame = dictionary->stack_frames[i], step = dictionary->stack_caller_steps[i];

        if (frame >= segment->frames.count || !step || step > segment->stacks.count)
            return false;

        uint32_t caller = segment->stacks.count - step;
        uint32_t depth = segment->stacks.items[caller].depth + 1;

        if (depth > STACK_DEPTH_LIMIT)
            return false;
        ARRAY_PUSH(&segment->stacks, (struct segment_stack){frame, caller, depth});
    }
    return true;
}

static size_t dictionary_memory(const Virtprof__Dictionary *dictionary)
{
    size_t size = dictionary->n_modules * sizeof(struct segment_module) +
                  dictionary->n_threads * sizeof(struct segment_thread) +
                  dictionary->n_frame_modules * sizeof(struct segment_frame) +
                  dictionary->n_stack_frames * sizeof(struct segment_stack);

    for (size_t i = 0; i < dictionary->n_strings; i++)
        size += dictionary->strings[i].len + 1 + sizeof(uint32_t);
    return size;
}

static bool take_dictionary(struct segment *segment, const Virtprof__Batch *batch)
{
    const Virtprof__Dictionary *dictionary = batch->dictionary;

    return !dictionary ||
           (segment_memory(segment) + dictionary_memory(dictionary) <= SEGMENT_MEMORY_LIMIT &&
            take_strings(segment, dictionary) && take_modules(segment, dictionary) &&
            take_threads(segment, dictionary) && take_frames(segment, dictionary) &&
            take_stacks(segment, dictionary));
}

static bool check_attributes(const struct segment *segment, const Virtprof__Track *track)
{
    for (size_t i = 0; i < track->n_attributes; i++)
        if (!is_string(segment, track->attributes[i]))
            return false;
    for (size_t i = 0; i < track->n_stack_attributes; i++)
        if (track->stack_attributes[i] >= segment->stacks.count)
            return false;
    return is_optional_column(track->n_attributes, track->n_stacks) &&
           is_optional_column(track->n_stack_attributes, track->n_stacks) &&
           is_string(segment, track->stack_attribute_key);
}

static bool check_track(const struct segment *segment, const Virtprof__Batch *batch,
                        const Virtprof__Track *track)
{
    uint64_t time_left = BATCH_DURATION_LIMIT / MICROSECOND;
    size_t count = track->n_stacks;

    if (track->n_time_steps_us != count || track->n_threads != count ||
        !is_optional_column(track->n_weights, count) ||
        !is_optional_column(track->n_counts, count) || !check_attributes(segment, track) ||
        track->sample_type > batch->sampling->n_other_types ||
        (track->sample_type && track->kind != VIRTPROF__KIND__KIND_OTHER))
        return false;
    for (size_t i = 0; i < count; i++) {
        if (track->threads[i] >= segment->threads.count ||
            track->stacks[i] >= segment->stacks.count || track->time_steps_us[i] > time_left ||
            track_weight(batch, track, i) > SAMPLE_WEIGHT_LIMIT || !track_count(track, i) ||
            track_count(track, i) > SAMPLE_WEIGHT_LIMIT)
            return false;
        time_left -= track->time_steps_us[i];
    }
    return true;
}

static bool check_tracks(struct segment *segment, const Virtprof__Batch *batch)
{
    for (size_t i = 0; i < batch->n_tracks; i++)
        if (!check_track(segment, batch, batch->tracks[i]))
            return false;
    return true;
}

bool segment_take(struct segment *segment, const Virtprof__Batch *batch, struct error *error)
{
    static const struct {
        const char *part;
        bool (*take)(struct segment *, const Virtprof__Batch *);
    } steps[] = {
        {"header", check_header},
        {"header", check_sampling},
        {"description of the machine", take_machine},
        {"dictionary", take_dictionary},
        {"list of samples", check_tracks},
    };

    if (!segment_can_take(segment, batch)) {
        error_set(error, "batch %" PRIu64 " lacks the earlier batches of its segment",
                  batch->number);
        error->code = ENODATA;
        return false;
    }
    TABLE_EACH (step, steps) {
        if (!step->take(segment, batch)) {
            segment_release(segment);
            return error_set(error, "the %s in batch %" PRIu64 " is malformed or over a limit",
                             step->part, batch->number);
        }
    }
    segment->next_batch = batch->number + 1;
    return true;
}
