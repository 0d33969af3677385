/*
 * Makes a run's numbered batches and segments from plain values. All batches come from here,
 * whether the agent sampled them or the host measured them.
 *
 *     batch_writer_new()
 *     dictionary_add_...(batch_writer_dictionary()), batch_writer_add()     any number of times
 *     batch_writer_close(), batch_writer_next()                             for each batch
 */
#pragma once

#include "proto/dictionary_writer.h"

struct sample_description {
    Virtprof__Kind kind;
    uint32_t cpu;
    int64_t time; /* on the monotonic clock */
    uint64_t weight;
    uint32_t thread, stack; /* their numbers in the dictionary */

    /* These may be left as zeros. They are as in a Track. */
    uint32_t sample_type;
    const char *attributes, *stack_attribute_key;
    uint32_t stack_attribute;
    uint64_t count;
};

struct batch_writer;

/* `machine` must outlive it. */
struct batch_writer *batch_writer_new(Virtprof__Machine *machine, uint64_t first_number);
void batch_writer_free(struct batch_writer *writer);
DEFINE_AUTO(batch_writer)

/* Sets when the first batch starts, if that is not at 0. */
void batch_writer_begin(struct batch_writer *writer, int64_t time);
/* The open segment's. */
struct dictionary_writer *batch_writer_dictionary(const struct batch_writer *writer);
void batch_writer_add(struct batch_writer *writer, const struct sample_description *sample);
/* Gives the open batch's used samples of the weight `from` the weight `to`. */
void batch_writer_reweigh(struct batch_writer *writer, uint64_t from, uint64_t to);
void batch_writer_lose(struct batch_writer *writer, Virtprof__Cause cause, uint64_t count);
void batch_writer_note(struct batch_writer *writer, int64_t time, const char *text);

/* Whether the batch should be closed early. The argument is for dictionary_has_full_batch(). */
bool batch_writer_is_full(const struct batch_writer *writer, size_t frames_to_come);
/*
 * Closes the batch at `time`. `wall_offset` is the wall clock less the monotonic one. The caller
 * may add to the batch, which lasts until batch_writer_next().
 */
Virtprof__Batch *batch_writer_close(struct batch_writer *writer, Virtprof__Sampling *sampling,
                                    int64_t time, int64_t wall_offset);
/* `header` with the number, segment, dictionary and samples of a closed batch in place of its own.
 */
Virtprof__Batch batch_with_samples_of(Virtprof__Batch header, const Virtprof__Batch *closed);
/* Returns whether the new batch starts a segment, in which the old numbers mean nothing. */
bool batch_writer_next(struct batch_writer *writer);
/* Has the open batch, which must be empty, start a segment. */
void batch_writer_start_segment(struct batch_writer *writer);
