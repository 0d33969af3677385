/* What became of a destination's samples: counted for the metrics, and told in the log. */
#pragma once

#include "host/push/destination.h"
#include "proto/control.pb-c.h"

#include <pthread.h>

enum drop_cause {
    DROP_OUTBOX_FULL,
    DROP_UNWRITTEN,
    DROP_DAMAGED,
    DROP_TOO_LARGE,
    DROP_CAUSES
};

/* A kind of line for the log, which comes at most once a minute. */
struct throttled_line {
    int64_t next_time;
    uint64_t untold; /* samples */
};

/* Any thread may use it. */
struct push_status {
    const struct destination *destination;
    pthread_mutex_t lock;
    Virtprof__Push figures;
    bool has_told_trouble;
    struct throttled_line trouble, rejection, warning, unsaved, drops[DROP_CAUSES];
};

void push_status_init(struct push_status *status, const struct destination *destination);
/* Its text is the destination's. */
Virtprof__Push push_status_figures(struct push_status *status);

/* Of one request, with so many samples. `result` tells of one that had no answer. */
void push_status_count(struct push_status *status, enum push_outcome outcome, uint64_t samples,
                       const struct push_answer *answer, CURLcode result);
void push_status_drop(struct push_status *status, uint64_t samples, enum drop_cause cause);
void push_status_set_waiting(struct push_status *status, uint64_t samples);
/* The progress could not be written, for this errno. */
void push_status_note_unsaved(struct push_status *status, int code);
/* For the end: says what waits for the next start, and what was lost in all. */
void push_status_summarize(struct push_status *status);
