/*
 * Two runs that sample one process at the same time would count its time twice. So each moment of
 * a process belongs to the first run that is loaded with it, and other runs' samples of that moment
 * are left out. CPU time, waits and each counted event are told apart, since they are never summed.
 *
 * A loader brackets each batch's samples with overlap_begin() and overlap_end(). Totals are right
 * in any order; loading run by run leaves the fewest batches to be cut.
 */
#pragma once

#include "proto/framing.h"
#include "report/profile/profile.h"

#define NO_READING SIZE_MAX

/* What is needed of a batch's header. batch_loader_add_header() fills it. */
struct batch_header {
    uint8_t run_id[RUN_ID_SIZE];
    uint64_t number;
    uint32_t guest, sampling, run;
    int64_t start, duration;
    int64_t wall_start, monotonic_start; /* by the guest's clocks */
    bool has_losses;
    uint64_t weight; /* of its used and stolen samples */
    size_t reading;  /* its place among the profile's, or NO_READING */
    /* Set by a store whose header stands for consecutive batches, of which `number` is the last. */
    uint64_t earlier_batches;
    int64_t seams; /* the part of `duration` that lies between them */
    bool is_thinned;
    const uint64_t *note_repeats; /* for each of its notes, or NULL */
    const double *lost_shares;    /* for each of its CPU times, or NULL; see cpu_time.h */
};

/* A time, by the monotonic clock, in which one measure of a process belongs to a run. */
struct overlap_claim {
    uint32_t measure, pid;
    uint64_t process_start;
    const char *counted_event;
    int64_t start, end;
};

typedef ARRAY(struct overlap_claim) claim_list;

struct overlap *overlap_new(void);
void overlap_free(struct overlap *overlap);
size_t overlap_memory(const struct overlap *overlap);

/* The share of a batch, from 0 to 1, for which no other run gave the clocks of the whole guest. */
double overlap_share_of_clocks(struct profile *profile, const struct batch_header *batch);
/* The same for the CPU time of one process. */
double overlap_share_of_cpu_time(struct profile *profile, const struct batch_header *batch,
                                 const Virtprof__ProcessTime *time);

void overlap_begin(struct profile *profile, const struct batch_header *batch);
/* For a sample with its exact time: whether it counts. If not, it is noted as left out. */
bool overlap_keeps(struct profile *profile, const struct profile_sample *sample);
/* For sums: the share of the batch in which this thread's samples of this kind count. */
double overlap_share(struct profile *profile, const struct profile_sample *like);
/* Notes that all but `share` of a sum is left out. */
void overlap_leave_out(struct profile *profile, const struct profile_sample *sum, double share);
void overlap_end(struct profile *profile);

/*
 * Cuts a sum to `share` of it, and returns whether anything is left. Samples are kept whole:
 * `carry` starts as 0, and passes the rounding error on to the next sum.
 */
bool overlap_cut(const struct profile *profile, struct profile_sample *sum, double share,
                 double *carry);

/* A run's claims between two times, the longest first. The caller releases them. */
claim_list overlap_claims(const struct profile *profile, const uint8_t *run_id, int64_t start,
                          int64_t end);
/*
 * Thinned batches were cut while they still had PIDs, and count whole. They bring the claims that
 * they had then, so they should be loaded before any others.
 */
void overlap_add_thinned(struct profile *profile, const struct batch_header *batch,
                         const struct overlap_claim *claims, size_t count, uint64_t left_out);

uint64_t overlap_samples_left_out(const struct profile *profile);
/* Adds a note if anything was left out. */
void overlap_report(struct profile *profile);
