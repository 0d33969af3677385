/* Whether the host took enough of a guest's time to matter: when, for whom, and from what code. */
#pragma once

#include "report/profile/profile.h"

enum steal_cause_kind {
    STEAL_CAUSE_UNKNOWN,
    STEAL_CAUSE_QUOTA, /* the domain's own */
    STEAL_CAUSE_DOMAIN,
    STEAL_CAUSE_PROCESS, /* of the host */
};

/* An estimate. `neighbour` is set for a domain or a process, and borrows from the readings. */
struct steal_cause {
    enum steal_cause_kind kind;
    const struct neighbour *neighbour;
};

struct finding {
    const char *guest_name;
    int64_t start, end;
    enum steal_source steal_source;
    struct clocks clocks; /* between those times; `by[source]` is what was found */
    struct steal_cause cause;
    const char *function;     /* that lost most, or NULL if the samples cannot tell */
    double function_share;    /* of the guest's steal time */
    bool is_function_overall; /* those two are of the whole profile, which lost more besides */
};

/* For a finished profile: at most one for each guest, the most severe first. The caller frees them.
 */
struct finding *findings_in_profile(struct profile *profile, size_t *count);

typedef bool source_reader(const void *source, struct profile *profile, struct error *error);

/*
 * Sums over all time cannot tell which function lost most within a finding's range. So this reads
 * the ranges of the most severe findings again, from the source that the finished profile came
 * from.
 */
void findings_attribute(struct profile *profile, source_reader *read, const void *source);

/*
 * Words for people, which the caller owns, and must escape.
 *
 *     loss      web-1 lost 48% of its CPU time to the host between 14:02:10 and 14:02:40 (...).
 *     details   Most likely taken by batch-7, which shares CPU 1 (...). Most affected: ...
 *     cause   batch-7, which shares CPU 1
 *
 * The last two are empty if there is nothing to say. finding_text() is the first two together.
 */
char *finding_text(const struct finding *finding);
char *finding_loss_text(const struct finding *finding);
char *finding_details_text(const struct finding *finding);
char *steal_cause_text(struct steal_cause cause);
