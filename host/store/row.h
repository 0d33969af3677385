/*
 * A batch made ready for a store. A row carries every stack that its samples need, so it can be
 * stored whatever became of the batches before it, and can be handed to another thread.
 */
#pragma once

#include "common/intern.h"
#include "host/store/row.pb-c.h"
#include "proto/framing.h"
#include "proto/segment.h"

/* A small batch can name all of a large dictionary, so its row has caps of its own. */
#define ROW_MEMORY_LIMIT (64 * MIB)
#define ROW_HEADER_LIMIT (512 * KIB) /* all of a batch but its dictionary and tracks */

#define ROW_START_LIMIT (INT64_MAX / 2) /* leaves room to add a duration */

#define RECEIPT_SIZE 16 /* a batch's fingerprint and digest */

/* The first half of a SHA-256 of the content, so that no guest can forge another's. */
struct content_key {
    uint8_t bytes[16];
};

struct content_key content_key_of(const void *content, size_t size);

/* A name in a module, with its kind of frame and its own source file, if it has them. */
struct row_symbol {
    struct content_key key;
    struct content_key plain_key; /* without the kind and the file, as in version 1 */
    Virtprof__ModuleKind module_kind;
    uint32_t path, name, build_id, file; /* offsets in the row's `text` */
    uint32_t build_id_size, frame_kind;
};

/* An innermost frame and its caller, which comes earlier in the row. */
struct row_stack {
    struct content_key key;
    uint32_t symbol, caller;
    uint64_t address, depth;
    uint32_t line;
};

/* The samples of one thread, stack and kind. */
struct row_sum {
    uint32_t thread, stack, kind; /* that is a track_series_kind() */
    uint32_t count;
    uint64_t weight;
};

enum row_outcome {
    ROW_STORED,
    ROW_REPEATED, /* the store has it */
    ROW_CLASHED,  /* the store has other samples under that number, and keeps those */
    ROW_PRUNED,   /* the store had it, or later batches of its run, and let them go */
};
#define ROW_OUTCOMES (ROW_PRUNED + 1)

struct row {
    char *guest;
    uint8_t run_id[RUN_ID_SIZE];
    uint64_t number, fingerprint; /* in a thinned row, these three are its last batch's */
    uint64_t digest; /* of the samples, to tell a repeat from another batch of the same number */
    int64_t start, duration; /* by the host's clock */
    int64_t clock_offset;    /* the host's clock less the guest's */
    uint64_t period, sample_count;
    bool is_sampled; /* not just what the host saw of the guest */

    struct buffer details;  /* a packed RowDetails */
    struct buffer receipts; /* of each batch in a thinned row; empty in any other */
    struct buffer text;
    ARRAY(struct row_symbol) symbols;
    ARRAY(struct row_stack) stacks; /* begins with STACK_COMPLETE and STACK_TRUNCATED */
    ARRAY(struct row_sum) sums;
    size_t label_size; /* with a copy of its label sets for each thread and kind, as stores make */

    enum row_outcome outcome; /* set by store_append() */
};

struct row_origin {
    const char *guest;
    const uint8_t *run_id; /* RUN_ID_SIZE bytes */
    int64_t host_time;     /* of the batch's start; 0 to go by the guest's wall clock */
    uint64_t fingerprint;  /* the agent's, to tell this batch from a clone's; or 0 */
    const char *host;      /* the collector's name, or NULL */
};

/* `batch` is the one that `segment` took last. Fails only if the row is over a limit. */
struct row *row_new(const struct segment *segment, const Virtprof__Batch *batch,
                    const struct row_origin *origin, struct error *error);
/* With no details or samples yet, for a caller that has them from a store. */
struct row *row_new_empty(const Virtprof__Batch *batch, const struct row_origin *origin);
/* These two add to the row's `text`, and return the offset. */
uint32_t row_add_bytes(struct row *row, const void *bytes, size_t size);
uint32_t row_add_text(struct row *row, const char *text);
/* Adds one of another row's symbols, and returns its number. */
uint32_t row_copy_symbol(struct row *row, const struct row *from, uint32_t number);
/* Gives the stack its key. */
void row_add_stack(struct row *row, struct row_stack stack);
/* These two append to its details. The first of the label sets is the empty one. */
void row_add_thread(struct row *row, Virtprof__RowThread *thread);
void row_add_label_sets(struct row *row, const struct intern *label_sets);
/* Whether a stored batch with this digest has the row's samples, whichever version stored it. */
bool row_has_digest(const struct row *row, uint64_t digest);
/* Notes that the row's batch is the last of its run. */
void row_mark_last(struct row *row);
void row_free(struct row *row);
DEFINE_AUTO(row)

/* Bytes held, for queues that keep to a cap. Also a fair measure of the work that it took. */
size_t row_memory(const struct row *row);

/* 0 if it is a plain batch. See thinning.h. */
static inline uint64_t row_thinned_count(const struct row *row)
{
    return row->receipts.size / RECEIPT_SIZE;
}

static inline uint64_t row_batch_count(const struct row *row)
{
    return MAX(row_thinned_count(row), 1);
}

static inline uint64_t row_first_number(const struct row *row)
{
    return row->number - row_batch_count(row) + 1;
}

static inline const char *row_text(const struct row *row, uint32_t offset)
{
    return (const char *)row->text.bytes + offset;
}
