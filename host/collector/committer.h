/*
 * The thread that owns the store. It commits rows in groups, in the order they came, answers
 * questions about runs, and prunes.
 *
 * What a store has of a run must never have a hole that the agent could still fill. So a failed
 * commit begins a new epoch, and no row of a conversation from an earlier one is stored after it.
 */
#pragma once

#include "host/collector/retention.h"

#define QUEUE_LIMIT (32 * MIB)

struct commit_job {
    /* Whom the result is for. With a ticket of 0 there is none, and the epoch does not matter. */
    uint64_t connection, ticket;
    uint64_t epoch; /* given with a row; set in the answer to a question */

    /* Either a row to store, of which the result keeps the number and outcome ... */
    struct row *row;
    uint64_t number;
    enum row_outcome outcome;
    /* ... or a question about the batches from `first` to `last`. */
    char *guest;
    uint8_t run_id[RUN_ID_SIZE];
    uint64_t first, last;
    struct store_run run;

    bool has_failed; /* committer_trouble() says why */
};

typedef ARRAY(struct commit_job) job_list;

struct committer;

/*
 * Takes over the first two. If `store` is NULL, for the reason in `error`, it keeps trying to open
 * that of the options. `pusher` may be NULL, and must outlive it.
 */
struct committer *committer_new(struct store *store, struct retention *retention,
                                struct pusher *pusher, const struct collector_options *options,
                                struct error *error);
/* Fails with the code EAGAIN if the store is away, or has not answered within `patience`. */
struct store *committer_open_store(const struct collector_options *options, int64_t patience,
                                   struct error *error);
/* Does the jobs that are left, and ends the thread. Their results can still be taken. */
void committer_finish(struct committer *committer);
void committer_free(struct committer *committer);

/* These can be called from any thread. A job is taken over even when there is no room. */
bool committer_has_room(struct committer *committer);
void committer_submit(struct committer *committer, const struct commit_job *job);
struct error committer_trouble(struct committer *committer);
/* Fills in what concerns the store, but for `store_trouble`. True if there is such trouble. */
bool committer_describe(struct committer *committer, Virtprof__Health *health);

/* Readable when there are results. */
int committer_results_fd(const struct committer *committer);
job_list committer_take_results(struct committer *committer);
void jobs_release(job_list *jobs);
#define jobs_auto jobs_release
