/* From options to a view: what `report` and the API have in common. */
#pragma once

#include "report/analysis/steal_finding.h"
#include "report/export/formats.h"
#include "report/request/base_filter.h"

struct report_source {
    source_reader *read;
    const void *context;
    bool can_be_read_again;
};

/* Starts as all zeros, and must stay in place. A local one can be declared AUTO(report). */
struct report {
    /* Set by report_plan(). */
    struct report_options *options;
    const struct format *format;
    struct view view;
    int64_t now, time_step; /* the caller may change the step */
    enum detail detail;

    struct debug_search *debug_search; /* the caller's to set, and the report's to free */
    struct base_filter base_filter;
};

/* Checks the options, which must outlive it, and resolves their times. It reads nothing. */
bool report_plan(struct report *report, struct report_options *options, struct error *error);
/* Loads the view's profiles. `base` is used if the options ask for a comparison. */
bool report_load(struct report *report, struct report_source source, struct report_source base,
                 struct error *error);
/* Resolves times such as "+2s", if the filter has any, for which it reads the source once. */
bool report_place_range(struct profile_filter *filter, struct report_source source, int64_t now,
                        struct error *error);
void report_release(struct report *report);
#define report_auto report_release
