#include "agent/batch/batcher.h"

#include "agent/batch/dictionary.h"
#include "common/clock.h"
#include "common/text.h"
#include "proto/segment.h"

#include <stdarg.h>
#include <stdio.h>

#define SEGMENT_LENGTH MINUTE
#define SAMPLE_LIMIT 131072 /* in one batch */

struct buffered_sample {
    int64_t time;
    uint64_t weight;
    uint32_t thread, stack;
};

struct buffered_track {
    Virtprof__Track message;
    ARRAY(struct buffered_sample) entries;
    bool is_out_of_order;
    ARRAY(uint64_t) time_steps_us, weights;
    ARRAY(uint32_t) threads, stacks;
};

struct batcher {
    struct module_cache *modules;
    Virtprof__Machine *machine;
    int64_t run_began, segment_began, latest_time;
    uint64_t sample_count, used_count, loss_count;
    struct dictionary *dictionary;

    /* The open batch. */
    Virtprof__Batch batch;
    Virtprof__Batch closed; /* a copy, which the sink may change */
    size_t entry_count;
    struct map tracks_by_key;
    ARRAY(Virtprof__Track *) tracks;
    ARRAY(Virtprof__Loss *) losses;
    ARRAY(Virtprof__Note *) notes;
};

struct batcher *batcher_new(struct module_cache *modules, Virtprof__Machine *machine)
{
    struct batcher *batcher = NEW(struct batcher);

    batcher->modules = modules;
    batcher->machine = machine;
    batcher->dictionary = dictionary_new();
    batcher->run_began = INT64_MAX;
    virtprof__batch__init(&batcher->batch);
    batcher->batch.number = batcher->batch.segment_start = 1;
    return batcher;
}

static void track_free(struct buffered_track *track)
{
    ARRAY_RELEASE(&track->entries);
    ARRAY_RELEASE(&track->time_steps_us);
    ARRAY_RELEASE(&track->threads);
    ARRAY_RELEASE(&track->stacks);
    ARRAY_RELEASE(&track->weights);
    free(track);
}

static void empty_batch(struct batcher *batcher)
{
    MAP_EACH (entry, &batcher->tracks_by_key)
        track_free(entry->value);
    ARRAY_EACH (loss, &batcher->losses)
        free(*loss);
    ARRAY_EACH (note, &batcher->notes) {
        free((*note)->text);
        free(*note);
    }
    map_release(&batcher->tracks_by_key);
    ARRAY_RELEASE(&batcher->tracks);
    ARRAY_RELEASE(&batcher->losses);
    ARRAY_RELEASE(&batcher->notes);
    batcher->entry_count = 0;
}

void batcher_free(struct batcher *batcher)
{
    if (!batcher)
        return;
    empty_batch(batcher);
    dictionary_free(batcher->dictionary);
    free(batcher);
}

void batcher_begin(struct batcher *batcher, int64_t time)
{
    batcher->run_began = batcher->segment_began = batcher->batch.start_monotonic_ns = time;
}

static uint64_t microseconds_into_batch(const struct batcher *batcher, int64_t time)
{
    return MAX(time - batcher->batch.start_monotonic_ns, 0) / MICROSECOND;
}

static struct buffered_track *track_for(struct batcher *batcher, const struct sample *sample)
{
    uint64_t key = (uint64_t)sample->kind << 32 | sample->cpu;
    struct buffered_track *track = map_get(&batcher->tracks_by_key, key);

    if (!track) {
        track = NEW(struct buffered_track);
        virtprof__track__init(&track->message);
        track->message.kind = sample->kind;
        track->message.cpu = sample->cpu;
        map_put(&batcher->tracks_by_key, key, track);
        ARRAY_PUSH(&batcher->tracks, &track->message);
    }
    return track;
}

void batcher_add(struct batcher *batcher, const struct sample *sample)
{
    if (sample->time < batcher->run_began)
        return;

    struct buffered_track *track = track_for(batcher, sample);

    if (track->entries.count && sample->time < track->entries.items[track->entries.count - 1].time)
        track->is_out_of_order = true;
    ARRAY_PUSH(&track->entries,
               (struct buffered_sample){sample->time, sample->weight,
                                        dictionary_thread(batcher->dictionary, sample->thread),
                                        dictionary_stack(batcher->dictionary, &sample->stack)});
    sample->thread->account.was_sampled = true;
    batcher->entry_count++;
    batcher->sample_count++;
    batcher->used_count += sample->kind == VIRTPROF__KIND__KIND_USED;
    batcher->latest_time = MAX(batcher->latest_time, sample->time);
}

void batcher_lose(struct batcher *batcher, Virtprof__Cause cause, uint64_t count)
{
    if (!count)
        return;
    batcher->loss_count += count;
    ARRAY_EACH (loss, &batcher->losses) {
        if ((*loss)->cause == cause) {
            (*loss)->count += count;
            return;
        }
    }

    Virtprof__Loss *loss = NEW(Virtprof__Loss);

    virtprof__loss__init(loss);
    loss->cause = cause;
    loss->count = count;
    ARRAY_PUSH(&batcher->losses, loss);
}

void batcher_note(struct batcher *batcher, const char *format, ...)
{
    char text[STRING_SIZE_LIMIT / 4]; /* escaping may make it four times as long */
    va_list arguments;

    if (batcher->notes.count >= NOTE_LIMIT / 2) /* a sink may add its own */
        return;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);

    Virtprof__Note *note = NEW(Virtprof__Note);

    virtprof__note__init(note);
    if (batcher->run_began != INT64_MAX)
        note->time_us = microseconds_into_batch(batcher, clock_monotonic());
    note->text = text_printable(text);
    ARRAY_PUSH(&batcher->notes, note);
}

bool batcher_is_full(const struct batcher *batcher)
{
    return batcher->entry_count >= SAMPLE_LIMIT || dictionary_has_full_batch(batcher->dictionary);
}

int64_t batcher_latest_time(const struct batcher *batcher)
{
    return batcher->latest_time;
}

static int compare_times(const void *one, const void *other)
{
    return COMPARE(((const struct buffered_sample *)one)->time,
                   ((const struct buffered_sample *)other)->time);
}

static void close_track(const struct batcher *batcher, struct buffered_track *track,
                        uint64_t period)
{
    uint64_t before = 0;
    bool all_are_ordinary = true;

    if (track->is_out_of_order)
        ARRAY_SORT(&track->entries, compare_times);
    ARRAY_EACH (entry, &track->entries) {
        uint64_t time = microseconds_into_batch(batcher, entry->time);

        ARRAY_PUSH(&track->time_steps_us, time - before);
        ARRAY_PUSH(&track->threads, entry->thread);
        ARRAY_PUSH(&track->stacks, entry->stack);
        ARRAY_PUSH(&track->weights, entry->weight);
        all_are_ordinary &= entry->weight == period;
        before = time;
    }
    SET_REPEATED(&track->message, time_steps_us, &track->time_steps_us);
    SET_REPEATED(&track->message, threads, &track->threads);
    SET_REPEATED(&track->message, stacks, &track->stacks);
    if (!all_are_ordinary)
        SET_REPEATED(&track->message, weights, &track->weights);
}

Virtprof__Batch *batcher_close(struct batcher *batcher, Virtprof__Sampling *sampling, int64_t time)
{
    Virtprof__Batch *batch = &batcher->batch;

    batch->duration_ns = MAX(time - batch->start_monotonic_ns, 0);
    batch->start_wall_ns = MAX(batch->start_monotonic_ns + clock_wall() - clock_monotonic(), 0);
    batch->machine = batch->number == batch->segment_start ? batcher->machine : NULL;
    batch->sampling = sampling;
    module_cache_refresh(batcher->modules);
    batch->dictionary = dictionary_take_additions(batcher->dictionary);

    MAP_EACH (entry, &batcher->tracks_by_key)
        close_track(batcher, entry->value, sampling->period);
    SET_REPEATED(batch, tracks, &batcher->tracks);
    SET_REPEATED(batch, losses, &batcher->losses);
    SET_REPEATED(batch, notes, &batcher->notes);
    batcher->closed = *batch;
    return &batcher->closed;
}

void batcher_start_segment(struct batcher *batcher)
{
    dictionary_free(batcher->dictionary);
    batcher->dictionary = dictionary_new();
    batcher->segment_began = batcher->batch.start_monotonic_ns;
    batcher->batch.segment_start = batcher->batch.number;
}

void batcher_next(struct batcher *batcher)
{
    Virtprof__Batch *batch = &batcher->batch;

    empty_batch(batcher);
    batch->number++;
    batch->start_monotonic_ns += (int64_t)batch->duration_ns;
    /* A sink may leave out the empty batches that a run begins with, so each is a segment. */
    if (!batcher->sample_count ||
        batch->start_monotonic_ns - batcher->segment_began >= SEGMENT_LENGTH ||
        dictionary_is_full(batcher->dictionary))
        batcher_start_segment(batcher);
}

uint64_t batcher_sample_count(const struct batcher *batcher)
{
    return batcher->sample_count;
}

uint64_t batcher_used_count(const struct batcher *batcher)
{
    return batcher->used_count;
}

uint64_t batcher_loss_count(const struct batcher *batcher)
{
    return batcher->loss_count;
}
