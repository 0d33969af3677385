/* The filters that judge a process by its labels, such as --unit. */
#pragma once

#include "report/profile/sample_filter.h"

struct label_filter {
    const char *label; /* its key, which is also the option's name */
    size_t offset;     /* of its string_list in a filter */
    bool (*matches)(const char *pattern, const char *value, const char *label_set);
};

extern const struct label_filter label_filters[8];

static inline const string_list *label_filter_values(const struct label_filter *which,
                                                     const struct profile_filter *filter)
{
    return (const string_list *)((const char *)filter + which->offset);
}

/* What it judges of a process with these labels and this name, or NULL. The caller frees it. */
char *label_filter_find(const struct label_filter *which, const char *label_set, const char *name);
bool label_filter_takes(const struct label_filter *which, const struct profile_filter *filter,
                        const char *label_set, const char *name);
bool filter_has_process_labels(const struct profile_filter *filter);
bool filter_takes_process_labels(const struct profile_filter *filter, const char *label_set,
                                 const char *name);
