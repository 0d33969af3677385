/* Which samples are the base's, in a comparison. */
#pragma once

#include "report/request/report_options.h"

/* Starts as all zeros, and must stay in place. */
struct base_filter {
    struct profile_filter filter;
    struct profile_filter own_guests, other_guests; /* what keeps the two sides apart */
    string_list labels;
};

/*
 * Takes the --base-... options, and every other filter from the current side, whose times must be
 * resolved. A bound that was left out, on either side, is set so that the two do not overlap.
 */
bool base_filter_make(struct base_filter *base, struct report_options *options, int64_t now,
                      struct error *error);
/* For --base previous, once the current side's length is known. */
void base_filter_precede(struct base_filter *base, const struct profile *current);
void base_filter_release(struct base_filter *base);
