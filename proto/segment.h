/*
 * The reading side of a segment: its dictionaries so far. A batch is checked here once, so that
 * whoever reads it afterwards can use every number in it as an index.
 */
#pragma once

#include "common/array.h"
#include "common/buffer.h"
#include "common/clock.h"
#include "common/error.h"
#include "proto/virtprof.pb-c.h"

/* Bytes of dictionary that a reader will hold, as segment_memory() counts them. */
#define SEGMENT_MEMORY_LIMIT (32 * MIB)
#define STACK_DEPTH_LIMIT 8192
#define STRING_SIZE_LIMIT 4096 /* for names, and for every other text in a batch */
#define BUILD_ID_LIMIT 64
#define LABEL_LIMIT 32
#define NOTE_LIMIT 64 /* in one batch */
#define SAMPLE_TYPE_LIMIT 1024
#define PROCESS_TIME_LIMIT 4096 /* in one batch */

/* These leave room to add up times and weights without overflow. */
#define BATCH_DURATION_LIMIT ((uint64_t)(366 * DAY))
#define SAMPLE_WEIGHT_LIMIT (UINT64_C(1) << 48)
#define BATCH_TIME_LIMIT (INT64_MAX / 2)

/* The sampler of the batches that a collector writes about a domain. */
#define HOST_SAMPLER "host"

enum {
    STACK_COMPLETE,
    STACK_TRUNCATED,
    STACK_FIRST
};

struct segment_module {
    Virtprof__ModuleKind kind;
    uint32_t path;
    uint32_t build_id_size;
    uint8_t build_id[BUILD_ID_LIMIT];
};

struct segment_thread {
    uint32_t pid, tid, process_name, thread_name, labels;
    uint64_t process_start;
};

struct segment_frame {
    uint32_t module, name;
    uint64_t address, depth;
    uint32_t kind, file, line;
};

struct segment_stack {
    uint32_t frame, caller;
    uint32_t depth; /* 0 for STACK_COMPLETE and STACK_TRUNCATED, which have no frame or caller */
};

/* Starts as all zeros. A local one can be declared AUTO(segment). */
struct segment {
    uint64_t start, next_batch;
    Virtprof__Machine *machine;
    ARRAY(uint32_t) string_offsets;
    struct buffer string_bytes;
    ARRAY(struct segment_module) modules;
    ARRAY(struct segment_thread) threads;
    ARRAY(struct segment_frame) frames;
    ARRAY(struct segment_stack) stacks;
};

/* Whether the batch starts a segment, or is the next one of this segment. */
bool segment_can_take(const struct segment *segment, const Virtprof__Batch *batch);
/*
 * Checks the batch and adds its dictionary. One that it cannot take fails with the `code` ENODATA,
 * and changes nothing. Any other failure leaves the segment empty.
 */
bool segment_take(struct segment *segment, const Virtprof__Batch *batch, struct error *error);
/* Valid until the next segment_take(). */
const char *segment_string(const struct segment *segment, uint32_t number);
size_t segment_memory(const struct segment *segment);
void segment_release(struct segment *segment);
#define segment_auto segment_release

/* The weight of a track's ordinary sample. */
static inline uint64_t track_period(const Virtprof__Batch *batch, const Virtprof__Track *track)
{
    return track->sample_type ? batch->sampling->other_types[track->sample_type - 1]->period
                              : batch->sampling->period;
}

/* A track's kind and sample type in one number, as stores keep them. */
#define SERIES_KIND_BITS 8

static inline uint32_t track_series_kind(const Virtprof__Track *track)
{
    return track->sample_type << SERIES_KIND_BITS |
           MIN((uint32_t)track->kind, (1U << SERIES_KIND_BITS) - 1);
}

static inline bool track_has_attributes(const Virtprof__Track *track)
{
    return track->n_attributes || track->n_stack_attributes;
}

/* A sample's attributes as a label set, in which a stack is its folded names. The caller frees it.
 */
char *segment_attributes(const struct segment *segment, const Virtprof__Track *track,
                         size_t sample);

static inline uint64_t track_weight(const Virtprof__Batch *batch, const Virtprof__Track *track,
                                    size_t sample)
{
    return track->n_weights ? track->weights[sample] : track_period(batch, track);
}

static inline uint64_t track_count(const Virtprof__Track *track, size_t sample)
{
    return track->n_counts ? track->counts[sample] : 1;
}

uint64_t batch_sample_count(const Virtprof__Batch *batch);

/* For writers: makes a repeated field of a message point at the items of an ARRAY. */
#define SET_REPEATED(message, field, array) \
    ((message)->field = (array)->items, (message)->n_##field = (array)->count)
