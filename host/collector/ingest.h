/*
 * The collector's side of one conversation, as proto/link.proto describes it. It turns messages
 * into jobs and results into answers, and does no I/O.
 *
 * A failure ends the conversation. Its code is EKEYREJECTED if trying again cannot help.
 */
#pragma once

#include "host/collector/auth.h"
#include "host/collector/committer.h"
#include "host/collector/packed_segment.h"

struct ingest {
    uint64_t id; /* the agent's number for the conversation */
    uint8_t run_id[RUN_ID_SIZE];
    struct guest_identity identity;
    bool has_sent_unknown;           /* fields, or kinds of sample */
    Virtprof__BacklogHealth backlog; /* the peer's */
    Virtprof__Peer peer;             /* owns the text that is the agent's */

    uint64_t last_sequence;
    int64_t agent_clock;
    bool is_greeted;
    uint64_t epoch;

    struct segment segment;
    struct packed_segment packed;
    uint64_t last_batch, last_committed;
    size_t uncommitted;
    bool has_end;
};

/* `question` is for the committer, whose answer makes the Greeting. */
struct ingest *ingest_new(const Virtprof__Message *hello, const struct guest_identity *identity,
                          struct commit_job *question);
void ingest_free(struct ingest *ingest);

/* Checks that nothing is missing before this message. */
bool ingest_follow(struct ingest *ingest, const Virtprof__Message *message, struct error *error);
/* `*row` is left NULL if the batch has nothing to store. */
bool ingest_take_batch(struct ingest *ingest, const Virtprof__Message *message, const char *host,
                       struct row **row, struct error *error);
bool ingest_take_result(struct ingest *ingest, const struct commit_job *result,
                        struct error *error);

size_t ingest_memory(const struct ingest *ingest);
/* Whether the End has come, and all before it is committed. */
bool ingest_is_done(const struct ingest *ingest);
