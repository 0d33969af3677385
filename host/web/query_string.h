/* The parameters of a request. They are parsed from tables of options, by the options' parsers. */
#pragma once

#include "report/request/report_options.h"

#define QUERY_PARAMETER_LIMIT 256

/* Starts as all zeros. A local one can be declared AUTO(query). */
struct query_string {
    struct report_options report; /* a request to record takes its targets from the filter */
    const char *source, *base_source;
    int64_t latest, base_latest;

    pid_list tids;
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
    profile_parameters[], pair_parameters[], report_parameters[], guest_parameters[],
    order_parameters[];

/* `text` is what follows the "?". A failure is a usage error. */
bool query_parse(const char *text, const struct option_group *accepted, struct query_string *query,
                 struct error *error);
void query_release(struct query_string *query);
#define query_string_auto query_release
