/*
 * A run's batches from when they are made until the collector has them. It holds whole segments,
 * compressed, and decides what is sent next, at what host time and under which run. It does no
 * I/O, and is for one thread at a time.
 */
#pragma once

#include "proto/frame.h"

struct backlog_totals {
    uint64_t first_batch, last_batch; /* those not acknowledged; last < first if there are none */
    uint64_t waiting, delivered, dropped; /* samples */
};

struct backlog;

/* Past `size_limit` bytes the oldest segments go, but never the one that is being written. */
struct backlog *backlog_new(size_t size_limit, struct error *error);
void backlog_free(struct backlog *backlog);
DEFINE_AUTO(backlog)

bool backlog_add(struct backlog *backlog, Virtprof__Batch *batch, struct error *error);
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
