/* What a report is asked for, on the command line or in a request to the API. */
#pragma once

#include "report/annotate/annotation.h"

/* Starts as all zeros. */
struct report_options {
    struct profile_filter filter;

    const char *by, *callers, *callees, *format;
    uint64_t row_limit;
    bool tree, off_cpu, wall;
    bool wants_inlined, refuses_inlined;

    struct annotate_request annotate;

    string_list bases; /* sources, which the caller knows how to read */
    bool has_previous_base;
    struct profile_filter base_filter; /* only what differs from `filter`, */
    bool has_whole_base;               /* unless this is set */
    enum basis_kind basis;
    struct growth_limit {
        bool is_given;
        double percent;
    } fail_above;
};

/* Each fills a struct report_options, as does filter_options its `filter`. */
extern const struct option_spec view_options[], base_options[];

bool report_options_compare(const struct report_options *options);
void report_options_release(struct report_options *options);
