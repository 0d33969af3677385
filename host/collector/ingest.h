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

struct intake {
    uint64_t id; /* the agent's number for the conversation */
    uint8_t run_id[RUN_ID_SIZE];
    struct guest_identity identity;
    Virtprof__BacklogHealth backlog; /* the peer's */
    Virtprof__Peer peer;             /* owns the text that is the agent's */

    uint64_t last_sequence;
    int64_t agent_clock;
    bool is_greeted;
    uint64_t epoch;

    struct segment segment;
    struct shelf shelf;
    uint64_t last_batch, last_committed;
    size_t uncommitted;
    bool has_end;
};

/* `question` is for the committer, whose answer makes the Greeting. */
struct intake *intake_new(const Virtprof__Message *hello, const struct guest_identity *identity,
                          struct job *question);
void intake_free(struct intake *intake);

/* Checks that nothing is missing before this message. */
bool intake_follow(struct intake *intake, const Virtprof__Message *message, struct error *error);
/* `*row` is left NULL if the batch has nothing to store. */
bool intake_take_batch(struct intake *intake, const Virtprof__Message *message, const char *host,
                       struct row **row, struct error *error);
bool intake_take_result(struct intake *intake, const struct job *result, struct error *error);

size_t intake_memory(const struct intake *intake);
/* Whether the End has come, and all before it is committed. */
bool intake_is_done(const struct intake *intake);
