/*
 * The batches that wait to be pushed: a log on disk, in files that are deleted whole. One thread
 * writes it and another reads it. All of a collector's destinations share it, each at its own
 * place.
 *
 * Records are written in groups, before the store commits them, and are read only once they have
 * been settled. So after a crash or a failed commit the last group may be unsettled, and the store
 * knows which of its batches count.
 */
#pragma once

#include "common/buffer.h"
#include "common/error.h"

#define OUTBOX_LISTING_LIMIT (64 * MIB) /* of the names in its folder */

/* Both count all that was ever written before it. */
struct outbox_place {
    uint64_t bytes, samples;
};

/* Starts as all zeros. A local one can be declared AUTO(outbox_record). */
struct outbox_record {
    struct outbox_place start, end;
    bool is_void;
    struct buffer body;

    /* The file that it was read from, kept open for the next. */
    bool has_file;
    int fd;
    uint64_t file_start;
};

void outbox_record_release(struct outbox_record *record);
#define outbox_record_auto outbox_record_release

struct outbox;

/* Past `size_cap`, the oldest files go, whether they have been read or not. */
struct outbox *outbox_open(const char *folder, uint64_t size_cap, struct error *error);
void outbox_free(struct outbox *outbox);

/* The writer's. It must settle a group before it begins the next. */

/* The body is what the caller appends to the result, before it calls outbox_end_record(). */
struct buffer *outbox_begin_record(struct outbox *outbox);
void outbox_end_record(struct outbox *outbox, uint64_t samples);
/* Puts the records on disk as a group. After a failure it is as if there had been none. */
bool outbox_write(struct outbox *outbox, struct error *error);

size_t outbox_unsettled_count(const struct outbox *outbox);
bool outbox_read_unsettled(struct outbox *outbox, size_t which, struct outbox_record *record);
/* `counts` has a value for each unsettled record. Those that do not count become void. */
void outbox_settle(struct outbox *outbox, const bool *counts);

/* The reader's. */

struct outbox_extent {
    struct outbox_place start, end; /* of what is settled */
    uint64_t written;               /* beyond that, if a group is not */
};

struct outbox_extent outbox_extent(struct outbox *outbox);
/*
 * Reads the record at a place before the end. If that is gone or damaged, it fails, and the
 * record's `end` is where reading can go on.
 */
bool outbox_read(struct outbox *outbox, uint64_t place, struct outbox_record *record);
/* Deletes the files that end at or before the place. */
void outbox_trim(struct outbox *outbox, uint64_t place);
