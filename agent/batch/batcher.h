/* Hands the agent's samples, with their live threads and modules, to the batch writer. */
#pragma once

#include "agent/batch/design_effect.h"
#include "agent/batch/stack.h"
#include "agent/target/process_table.h"

struct sample {
    Virtprof__Kind kind;
    uint32_t cpu;
    int64_t time; /* on the monotonic clock */
    uint64_t weight;
    struct thread *thread;
    struct stack stack;
    uint32_t type;                   /* with KIND_OTHER */
    const char *attributes;          /* a label set, or NULL */
    const struct stack *waker_stack; /* or NULL */
};

struct batcher;

/* Since the first batch began. */
struct batcher_counts {
    uint64_t samples, used, lost;
    int64_t latest_time; /* of a sample */
};

/* `machine` and `counts` must outlive it. */
struct batcher *batcher_new(struct module_cache *modules, Virtprof__Machine *machine,
                            uint64_t first_number, volatile struct batcher_counts *counts);
void batcher_free(struct batcher *batcher);
DEFINE_AUTO(batcher)

/* Opens the first batch. Samples from before `time` are not wanted. */
void batcher_begin(struct batcher *batcher, int64_t time);
void batcher_add(struct batcher *batcher, const struct sample *sample);
/* As batch_writer_reweigh(). */
void batcher_reweigh(struct batcher *batcher, uint64_t from, uint64_t to);
void batcher_lose(struct batcher *batcher, Virtprof__Cause cause, uint64_t count);
void batcher_note(struct batcher *batcher, const char *format, ...) PRINTF_LIKE(2, 3);
/* Of the open batch. batcher_close() writes it into the Sampling. */
struct design_effect *batcher_design_effect(struct batcher *batcher);

/* A sampler stops draining at this, and the batch is closed at its latest sample. */
bool batcher_is_full(const struct batcher *batcher);

/* Closes the batch at `time`. It lasts until batcher_next(), which must follow. */
Virtprof__Batch *batcher_close(struct batcher *batcher, Virtprof__Sampling *sampling, int64_t time);
void batcher_next(struct batcher *batcher);
