/* The parameters of a request. They are parsed from tables of options, by the options' parsers. */
#pragma once

#include "report/profile/profile.h"

#define QUERY_PARAMETER_LIMIT 256

/* Starts as all zeros. A local one can be declared AUTO(query). */
struct query_string {
    struct profile_filter filter; /* a request to record uses its guests, pids, names and events */
    const char *source;
    int64_t latest;

    const char *format, *by;
    uint64_t row_limit;
    bool off_cpu;

    string_list units, cgroups;
    bool all;
    const char *sampler;
    uint64_t frequency;
    int64_t duration;

    const char *code;

    ARRAY(char *) texts; /* what the others point into */

    /* What was loaded to answer it. */
    struct debug_search *debug_search;
    struct profile *profile;
};

/* What each kind of request takes. */
extern const struct option_group no_parameters[], login_parameters[], source_parameters[],
    profile_parameters[], report_parameters[], guest_parameters[], order_parameters[];

/* `text` is what follows the "?". A failure is a usage error. */
bool query_parse(const char *text, const struct option_group *accepted, struct query_string *query,
                 struct error *error);
void query_release(struct query_string *query);
#define query_string_auto query_release
