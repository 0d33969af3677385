#include "proto/batch_writer.h"

#include "common/clock.h"
#include "common/map.h"
#include "common/text.h"

#define SEGMENT_LENGTH MINUTE
#define SAMPLE_LIMIT 131072 /* in one batch */

struct buffered_sample {
    int64_t time;
    uint64_t weight, count;
    uint32_t thread, stack, attributes, stack_attribute;
};

struct track_builder {
    Virtprof__Track message;
    ARRAY(struct buffered_sample) samples;
    bool is_out_of_order, has_attributes, has_sums;
    ARRAY(uint64_t) time_steps_us, weights, counts;
    ARRAY(uint32_t) threads, stacks, attributes, stack_attributes;
};

struct batch_writer {
    Virtprof__Machine *machine;
    int64_t segment_began;
    bool has_had_samples;
    struct dictionary_writer *dictionary;

    /* The open batch. */
    Virtprof__Batch batch;
    Virtprof__Batch closed; /* a copy, which the caller may change */
    size_t sample_count;
    struct map tracks_by_key;
    ARRAY(Virtprof__Track *) tracks;
    ARRAY(Virtprof__Loss *) losses;
    ARRAY(Virtprof__Note *) notes;
};

struct batch_writer *batch_writer_new(Virtprof__Machine *machine, uint64_t first_number)
{
    struct batch_writer *writer = NEW(struct batch_writer);

    writer->machine = machine;
    virtprof__batch__init(&writer->batch);
    writer->batch.number = first_number;
    batch_writer_start_segment(writer);
    return writer;
}

static void track_free(struct track_builder *track)
{
    free(track->samples.items);
    free(track->time_steps_us.items);
    free(track->threads.items);
    free(track->stacks.items);
    free(track->weights.items);
    free(track->counts.items);
    free(track->attributes.items);
    free(track->stack_attributes.items);
    free(track);
}

static void empty_batch(struct batch_writer *writer)
{
    MAP_EACH (entry, &writer->tracks_by_key)
        track_free(entry->value);
    ARRAY_EACH (loss, &writer->losses)
        free(*loss);
    ARRAY_EACH (note, &writer->notes) {
        free((*note)->text);
        free(*note);
    }
    map_release(&writer->tracks_by_key);
    ARRAY_RELEASE(&writer->tracks);
    ARRAY_RELEASE(&writer->losses);
    ARRAY_RELEASE(&writer->notes);
    dictionary_forget_additions(writer->dictionary);
    writer->sample_count = 0;
}

void batch_writer_free(struct batch_writer *writer)
{
    if (!writer)
        return;
    empty_batch(writer);
    dictionary_writer_free(writer->dictionary);
    free(writer);
}

void batch_writer_begin(struct batch_writer *writer, int64_t time)
{
    writer->segment_began = writer->batch.start_monotonic_ns = time;
}

struct dictionary_writer *batch_writer_dictionary(const struct batch_writer *writer)
{
    return writer->dictionary;
}

static uint64_t microseconds_into_batch(const struct batch_writer *writer, int64_t time)
{
    return MAX(time - writer->batch.start_monotonic_ns, 0) / MICROSECOND;
}

static struct track_builder *track_for(struct batch_writer *writer,
                                       const struct sample_description *sample)
{
    uint32_t stack_key = dictionary_add_text(writer->dictionary, sample->stack_attribute_key);
    uint64_t key = (uint64_t)stack_key << 32 | sample->cpu << 16 | sample->sample_type << 4 |
                   (uint32_t)sample->kind;
    struct track_builder *track = map_get(&writer->tracks_by_key, key);

    if (!track) {
        track = NEW(struct track_builder);
        virtprof__track__init(&track->message);
        track->message.kind = sample->kind;
        track->message.cpu = sample->cpu;
        track->message.sample_type = sample->sample_type;
        track->message.stack_attribute_key = stack_key;
        map_put(&writer->tracks_by_key, key, track);
        ARRAY_PUSH(&writer->tracks, &track->message);
    }
    return track;
}

void batch_writer_add(struct batch_writer *writer, const struct sample_description *sample)
{
    struct track_builder *track = track_for(writer, sample);
    size_t count = track->samples.count;

    track->is_out_of_order |= count && sample->time < track->samples.items[count - 1].time;
    track->has_attributes |= sample->attributes != NULL;
    track->has_sums |= sample->count > 1;
    ARRAY_PUSH(&track->samples,
               (struct buffered_sample){sample->time, sample->weight, sample->count ?: 1,
                                        sample->thread, sample->stack,
                                        dictionary_add_text(writer->dictionary, sample->attributes),
                                        sample->stack_attribute});
    writer->sample_count++;
    writer->has_had_samples = true;
}

void batch_writer_reweigh(struct batch_writer *writer, uint64_t from, uint64_t to)
{
    MAP_EACH (entry, &writer->tracks_by_key) {
        struct track_builder *track = entry->value;

        if (track->message.kind == VIRTPROF__KIND__KIND_USED)
            ARRAY_EACH (sample, &track->samples)
                sample->weight = sample->weight == from ? to : sample->weight;
    }
}

void batch_writer_lose(struct batch_writer *writer, Virtprof__Cause cause, uint64_t count)
{
    if (!count)
        return;
    ARRAY_EACH (loss, &writer->losses) {
        if ((*loss)->cause == cause) {
            (*loss)->count += count;
            return;
        }
    }

    Virtprof__Loss *loss = NEW(Virtprof__Loss);

    virtprof__loss__init(loss);
    loss->cause = cause;
    loss->count = count;
    ARRAY_PUSH(&writer->losses, loss);
}

void batch_writer_note(struct batch_writer *writer, int64_t time, const char *text)
{
    if (writer->notes.count >= NOTE_LIMIT / 2) /* the caller may add its own */
        return;

    Virtprof__Note *note = NEW(Virtprof__Note);
    /* Escaping may make it four times as long. */
    AUTO_FREE char *start = text_format("%.*s", STRING_SIZE_LIMIT / 4 - 1, text);

    virtprof__note__init(note);
    note->time_us = microseconds_into_batch(writer, time);
    note->text = text_printable(start);
    ARRAY_PUSH(&writer->notes, note);
}

bool batch_writer_is_full(const struct batch_writer *writer, size_t frames_to_come)
{
    return writer->sample_count >= SAMPLE_LIMIT ||
           dictionary_has_full_batch(writer->dictionary, frames_to_come);
}

static int by_time(const void *one, const void *other)
{
    return COMPARE(((const struct buffered_sample *)one)->time,
                   ((const struct buffered_sample *)other)->time);
}

static void close_track(const struct batch_writer *writer, struct track_builder *track)
{
    Virtprof__Track *message = &track->message;
    uint64_t before = 0, period = track_period(&writer->batch, message);
    bool all_are_ordinary = true;

    if (track->is_out_of_order)
        ARRAY_SORT(&track->samples, by_time);
    ARRAY_EACH (sample, &track->samples) {
        uint64_t time = microseconds_into_batch(writer, sample->time);

        ARRAY_PUSH(&track->time_steps_us, time - before);
        ARRAY_PUSH(&track->threads, sample->thread);
        ARRAY_PUSH(&track->stacks, sample->stack);
        ARRAY_PUSH(&track->weights, sample->weight);
        if (track->has_sums)
            ARRAY_PUSH(&track->counts, sample->count);
        if (track->has_attributes)
            ARRAY_PUSH(&track->attributes, sample->attributes);
        if (message->stack_attribute_key)
            ARRAY_PUSH(&track->stack_attributes, sample->stack_attribute);
        all_are_ordinary &= sample->weight == period;
        before = time;
    }
    SET_REPEATED(message, time_steps_us, &track->time_steps_us);
    SET_REPEATED(message, threads, &track->threads);
    SET_REPEATED(message, stacks, &track->stacks);
    SET_REPEATED(message, counts, &track->counts);
    SET_REPEATED(message, attributes, &track->attributes);
    SET_REPEATED(message, stack_attributes, &track->stack_attributes);
    if (!all_are_ordinary)
        SET_REPEATED(message, weights, &track->weights);
}

Virtprof__Batch *batch_writer_close(struct batch_writer *writer, Virtprof__Sampling *sampling,
                                    int64_t time, int64_t wall_offset)
{
    Virtprof__Batch *batch = &writer->batch;

    batch->duration_ns = MAX(time - batch->start_monotonic_ns, 0);
    batch->start_wall_ns = MAX(batch->start_monotonic_ns + wall_offset, 0);
    batch->machine = batch->number == batch->segment_start ? writer->machine : NULL;
    batch->sampling = sampling;
    batch->dictionary = dictionary_additions(writer->dictionary);
    MAP_EACH (entry, &writer->tracks_by_key)
        close_track(writer, entry->value);
    SET_REPEATED(batch, tracks, &writer->tracks);
    SET_REPEATED(batch, losses, &writer->losses);
    SET_REPEATED(batch, notes, &writer->notes);
    writer->closed = *batch;
    return &writer->closed;
}

Virtprof__Batch batch_with_samples_of(Virtprof__Batch header, const Virtprof__Batch *closed)
{
    header.number = closed->number;
    header.segment_start = closed->segment_start;
    header.machine = closed->machine;
    header.dictionary = closed->dictionary;
    header.tracks = closed->tracks;
    header.n_tracks = closed->n_tracks;
    return header;
}

void batch_writer_start_segment(struct batch_writer *writer)
{
    dictionary_writer_free(writer->dictionary);
    writer->dictionary = dictionary_writer_new();
    writer->segment_began = writer->batch.start_monotonic_ns;
    writer->batch.segment_start = writer->batch.number;
}

bool batch_writer_next(struct batch_writer *writer)
{
    Virtprof__Batch *batch = &writer->batch;

    empty_batch(writer);
    batch->number++;
    batch->start_monotonic_ns += (int64_t)batch->duration_ns;
    /* The empty batches that a run begins with may be left out, so each is a segment. */
    if (writer->has_had_samples &&
        batch->start_monotonic_ns - writer->segment_began < SEGMENT_LENGTH &&
        !dictionary_is_full(writer->dictionary))
        return false;
    batch_writer_start_segment(writer);
    return true;
}
