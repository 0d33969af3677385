/*
 * A run's batches from when they are made until the collector has them. It holds whole segments,
 * compressed, and decides what is sent next, at what host time and under which run. It does no
 * I/O, and is for one thread at a time.
 */
#pragma once

#include "agent/clocks/guest_pause.h"
#include "proto/framing.h"
#include "proto/spool.pb-c.h"

/* A collector does not believe a time of 30 days ago, and would store the batch as a new one. */
#define BACKLOG_AGE_LIMIT (29 * DAY)

struct backlog_totals {
    uint64_t first_batch, last_batch; /* those not acknowledged; last < first if there are none */
    uint64_t waiting, delivered, dropped; /* samples */
    size_t size;
    int64_t began; /* the first batch, by the guest's wall clock */
};

struct backlog_frame {
    uint64_t number, segment_start;
    const uint8_t *bytes;
    size_t size;
};

struct backlog;

/* Past `size_limit` bytes the oldest segments go, but never the one that is being written. */
struct backlog *backlog_new(size_t size_limit, struct error *error);
void backlog_free(struct backlog *backlog);
DEFINE_AUTO(backlog)

bool backlog_add(struct backlog *backlog, Virtprof__Batch *batch, struct error *error);
/* Call it after each backlog_add(), and before each backlog_set_clock(). */
void backlog_note_offsets(struct backlog *backlog, struct clock_offsets now);
/* The collector's clock read `host_time` when this machine's monotonic clock read `monotonic`. */
void backlog_set_clock(struct backlog *backlog, int64_t host_time, int64_t monotonic);

/* Goes back to the oldest segment that is needed. True if a new run began, which needs a Hello. */
bool backlog_resume(struct backlog *backlog, const Virtprof__Greeting *greeting);
/* The next batch to send, valid until the next call on the backlog. NULL if there is none. */
Virtprof__Message *backlog_next(struct backlog *backlog);
/* Batches that backlog_next() has given since backlog_resume(), and that are not acknowledged. */
size_t backlog_in_flight(const struct backlog *backlog);
bool backlog_is_all_sent(const struct backlog *backlog);
void backlog_acknowledge(struct backlog *backlog, uint64_t through_batch);

/* The bytes are the backlog's, and change when a new run begins. */
ProtobufCBinaryData backlog_run_id(struct backlog *backlog);
struct backlog_totals backlog_totals(const struct backlog *backlog);
bool backlog_has_waiting(const struct backlog *backlog);
/* Whether the collector has every sample that was kept, and knows of every loss. */
bool backlog_is_settled(const struct backlog *backlog);

/* What must be saved to restore a backlog. Both are valid until the next change. */
Virtprof__BacklogState *backlog_state(struct backlog *backlog);
/* `bytes` is NULL if no later batch is kept. */
struct backlog_frame backlog_frame_after(const struct backlog *backlog, uint64_t number);

/* An earlier agent's backlog, to which no batch can be added. Its segments follow, in order. */
struct backlog *backlog_restore(const Virtprof__BacklogState *state, bool is_of_this_boot);
void backlog_restore_segment(struct backlog *backlog, const uint8_t *frames, size_t size);
/* Drops the oldest segments. Of a restored backlog, the last can go too. */
void backlog_shrink(struct backlog *backlog, size_t size_limit);
/* From one that has no batch left to tell of them. */
void backlog_take_losses(struct backlog *backlog, struct backlog *from);
