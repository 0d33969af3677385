/* What a reader should know of a view before its rows: how far it can be trusted. */
#pragma once

#include "report/view.h"

#define SHARE_UNKNOWN (-1.0)

struct overview_guest {
    const struct profile_guest *described; /* the last description that was read */
    const struct profile_span *spans;
    size_t span_count;
    int64_t covered;
    uint64_t sample_count;
};

/* Samplings that differ only in their period. */
struct overview_method {
    const struct profile_sampling *sampling;
    uint64_t shortest_period, longest_period;
};

/* A local one can be declared AUTO(overview). */
struct overview {
    ARRAY(struct overview_guest) guests; /* by name */
    ARRAY(struct overview_method) methods;
    const char *sampler, *event; /* "mixed" if there are several; empty if there is none */
    bool user_only;              /* for some samples, at least */
    uint64_t sample_count, lost;
    double cut_share;
    double stolen_share; /* of used and stolen time where that can be told, or SHARE_UNKNOWN */
    char *why_empty;     /* NULL if there are samples */
};

struct loss_name {
    const char *key, *phrase;
};

extern const struct loss_name loss_names[LOSS_CAUSES];

struct overview overview_of(const struct view *view);
void overview_release(struct overview *overview);
#define overview_auto overview_release
