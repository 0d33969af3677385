/* What a reader should know of a view before its rows: how far it can be trusted. */
#pragma once

#include "common/map.h"
#include "report/analysis/steal_finding.h"
#include "report/analysis/view.h"

/* From these on, a share is shown as a warning. */
#define NOTABLE_STEAL_SHARE 0.05
#define NOTABLE_TRUNCATED_SHARE 0.01

struct overview_guest {
    const struct profile_guest *described; /* the last that its agent gave, or else the host's */
    const struct profile_span *spans;
    size_t span_count;
    int64_t covered;
    uint64_t sample_count;

    const struct finding *finding; /* or NULL */
    struct clocks clocks;          /* the ticks are those of the samples that passed the filter */
};

/* Samplings that differ only in their period. */
struct overview_method {
    const struct profile_sampling *sampling;
    uint64_t shortest_period, longest_period;
};

/* A local one can be declared AUTO(overview). */
struct overview {
    ARRAY(struct overview_guest) guests; /* by name */
    struct map guests_by_name;
    ARRAY(struct overview_method) methods;
    const char *sampler, *event; /* "mixed" if there are several; empty if there is none */
    bool user_only;              /* for some samples, at least */
    bool has_imports;            /* which do not tell of all their losses and truncated stacks */
    uint64_t sample_count, lost;
    double truncated_share, guessed_share;
    struct clocks clocks; /* of all the guests */
    /* By each guest's best source inside it, or SHARE_UNKNOWN; and the least direct of those. */
    double stolen_share;
    enum steal_source steal_source;
    bool has_stolen_column; /* samples tell steal time from used time */
    struct finding *findings;
    size_t finding_count;
    char *why_empty; /* NULL if there are samples */
};

struct loss_name {
    const char *key, *phrase;
};

extern const struct loss_name loss_names[LOSS_CAUSES];

extern const char *const steal_source_names[STEAL_SOURCES + 1]; /* the last is NULL */

struct overview overview_of(const struct view *view);
void overview_release(struct overview *overview);
#define overview_auto overview_release

/* `name` is a text of the profile's, and one of its wanted guests. */
struct overview_guest *overview_guest(const struct overview *overview, const char *name);
double overview_stolen_share(const struct overview_guest *guest);

/* Whether a sample is of CPU time, from a sampler that tells steal time from used time. */
bool sample_sees_stolen(const struct profile *profile, const struct profile_sample *sample);
/* Whether it also weighs time, so that the stolen share can be taken from its like. */
bool sample_in_steal_share(const struct profile *profile, const struct profile_sample *sample);
