/* Top-down analysis, level 1: what became of the slots in which a core could issue an operation. */
#pragma once

#include "probe/event/event.h"

/* What a formula is made of. Each model has events for some of these. */
enum topdown_term {
    TERM_CYCLES,
    TERM_SLOTS,
    TERM_FRONTEND, /* slots left empty for want of operations */
    TERM_BACKEND,  /* slots left empty for want of resources */
    TERM_STALLED,  /* slots left empty for any reason */
    TERM_ISSUED,
    TERM_RETIRED,
    /* The rest are corrections, which can rightly be zero. */
    TERM_FLUSHES, /* of the pipeline: their number, or the cycles that they cost */
    TERM_DROPPED,
    TERM_SIBLING, /* slots given to the core's other thread */
    TERM_COUNT
};

enum topdown_share {
    SHARE_RETIRING,
    SHARE_BAD_SPECULATION,
    SHARE_FRONTEND,
    SHARE_BACKEND,
    SHARE_SIBLING,
    SHARE_COUNT
};

struct topdown_event {
    const char *name; /* the vendor's; NULL if the formula has no such term */
    uint64_t code;
};

struct topdown_model {
    const char *name;
    const char *cpus; /* a pattern for VENDOR-FAMILY-MODEL, or IMPLEMENTER-PART-REVISION */
    const struct topdown_event *events; /* by term */

    void (*formula)(const struct topdown_model *model, const double *terms, double *shares);
    double width;               /* slots in a cycle */
    double flush_from_frontend; /* cycles for each of TERM_FLUSHES that were counted as stalls */
    double flush_from_backend;
    bool overcounts_stalls; /* by one slot in each cycle */
    const char *caveat;     /* or NULL */
};

/* The model for the first CPU in the text of /proc/cpuinfo. */
const struct topdown_model *topdown_model_for(const char *cpuinfo, struct error *error);
const struct topdown_model *topdown_model_here(struct error *error);

/* False if the formula has no such term. */
bool topdown_event(const struct topdown_model *model, enum topdown_term term, struct event *event);

bool topdown_gives(const struct topdown_model *model, enum topdown_share share);
/* Shares from 0 to 1; NaN for those that the model or the counts cannot give. */
void topdown_evaluate(const struct topdown_model *model, const double terms[TERM_COUNT],
                      double shares[SHARE_COUNT]);
