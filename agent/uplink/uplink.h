/*
 * Delivers a run's batches to a collector, exactly once, from a thread of its own. What earlier
 * agents left on disk for that collector goes first.
 */
#pragma once

#include "agent/uplink/spool.h"
#include "common/array.h"
#include "proto/net/address.h"
#include "proto/recording.h"

/* What these point to must outlive the uplink. */
struct uplink_options {
    struct address address;
    const char *token; /* for TLS */
    const Virtprof__Machine *machine;
    int64_t interval; /* between batches, which sets how soon a link times out */
    uint64_t backlog_limit;
    bool allows_control;
    const string_list *labels; /* for the recordings that a host asks for */

    /* Called on the uplink's thread if the collector refuses this agent for good. May be NULL. */
    void (*on_refusal)(void *context);
    void *context;
};

struct uplink;

/* Starts connecting, and keeps at it. A collector that is not there yet is no failure. */
struct uplink *uplink_new(const struct uplink_options *options, struct error *error);
void uplink_free(struct uplink *uplink);
DEFINE_AUTO(uplink)

/* Never waits for the collector. */
bool uplink_add(struct uplink *uplink, Virtprof__Batch *batch, struct error *error);
struct backlog_totals uplink_totals(struct uplink *uplink);

/* After the last batch: closes the run, reconnecting at once if that is needed. */
void uplink_end_run(struct uplink *uplink);
/* Waits until nothing is left to do, or `cancel_fd` is readable. False if the deadline came first.
 */
bool uplink_wait(struct uplink *uplink, int64_t deadline, int cancel_fd);
/*
 * Stops the thread. Fails, with the reason, unless all was acknowledged. A refusal for good is
 * always a failure, with the code EKEYREJECTED.
 */
bool uplink_stop(struct uplink *uplink, struct error *error);

/* After a failed uplink_stop(): writes what was not acknowledged. May be tried more than once. */
bool uplink_save(struct uplink *uplink, struct recording_writer *writer, struct error *error);
/* After uplink_stop(): where the next agent will find the backlog, or NULL if it is not all there.
 */
const struct spool_folder *uplink_spool_folder(const struct uplink *uplink);
/* After uplink_stop(): the collector's name for this guest, or NULL if it was never heard. */
const char *uplink_guest(const struct uplink *uplink);
