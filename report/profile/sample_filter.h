/*
 * Which samples a profile keeps. All zeros keeps every one. A sample must pass each option that
 * was given, by matching any one of its values.
 */
#pragma once

#include "common/cli/options.h"

#define KERNEL_NAME_LENGTH 15 /* of a process */

struct profile_filter {
    /* Shell patterns. */
    string_list guests, hosts;
    string_list labels; /* KEY=PATTERN, or KEY; different keys must all match */
    string_list names;  /* of processes */
    /* See label_filter.h. */
    string_list services, units, containers, pods, users, cgroups, roles, domains;
    string_list threads;   /* by name or TID */
    string_list modules;   /* of the innermost frame, by path or file name */
    string_list functions; /* anywhere on the stack */
    string_list excluded;  /* functions that must be nowhere on it */
    string_list events;
    pid_list pids;
    bool marks_guesses;
    bool keeps_runtime_frames; /* otherwise a stack goes without its runtime's own functions */
    bool wants_exits;          /* in place of all other samples */
    bool hides_kernel;         /* its time is then that of the frame that entered it */

    const char *since_text, *until_text; /* as typed; filter_resolve() reads them */
    int64_t since, until;                /* since 1970, or 0 for no bound; `until` is left out */
    int64_t origin;                      /* what "+2s" counts from; 0 until that is known */
    /*
     * To find again what a timeline showed; filter_resolve() narrows the range to these. A store's
     * batch counts if its middle is among the steps, and it had ended by then. 0 is no bound.
     */
    struct time_range {
        int64_t since, until;
    } steps;
    int64_t ended_by;
    /* The other side of a comparison, or NULL. A store's batch that both would take is that one's.
     */
    const struct profile_filter *yields_to;
    const struct profile_filter *apart_from; /* the same: its guests are not this one's */
};

struct label {
    const char *key, *value;
};

extern const struct option_spec filter_options[];

/* For one that was parsed from those. */
void filter_release(struct profile_filter *filter);

/* Turns the times that were typed into `since` and `until`, and reads the event of exits as
 * --exits. */
bool filter_resolve(struct profile_filter *filter, int64_t now, struct error *error);

/* Whether a time is given as "+2s", so that it must be resolved again once `origin` is set. */
bool filter_is_relative(const struct profile_filter *filter);

/* An empty list matches anything. A name also matches itself, so "[kernel]" needs no escapes. */
bool filter_matches(const string_list *patterns, const char *name);
/* The pattern, if one such as 'syscalls:*' asks for the sum of its tracepoints; or else `event`. */
const char *filter_event_group(const struct profile_filter *filter, const char *event);
bool filter_takes_labels(const struct profile_filter *filter, const struct label *labels,
                         size_t count);
bool filter_takes_pid(const struct profile_filter *filter, uint32_t pid);
/* A name that the kernel cut short stands for the whole one, on either side. */
bool filter_takes_name(const struct profile_filter *filter, const char *name);
bool filter_takes_thread(const struct profile_filter *filter, const char *name, uint32_t tid);
bool filter_takes_module(const struct profile_filter *filter, const char *path);
/* "parse" also matches "parse(char const*)". */
bool filter_names_function(const string_list *patterns, const char *name, const char *raw_name);

static inline bool filter_judges_stacks(const struct profile_filter *filter)
{
    return filter->modules.count || filter->functions.count || filter->excluded.count;
}

static inline bool filter_chooses_processes(const struct profile_filter *filter)
{
    return filter->pids.count || filter->names.count || filter->services.count ||
           filter->units.count || filter->containers.count || filter->pods.count ||
           filter->users.count || filter->cgroups.count || filter->roles.count ||
           filter->domains.count;
}

/* For a store, which cannot split a batch: a range is widened to the batches that it touches. */
bool filter_takes_batch(const struct profile_filter *filter, int64_t start, int64_t end);

static inline bool filter_takes_time(const struct profile_filter *filter, int64_t time)
{
    return time >= filter->since && (!filter->until || time < filter->until);
}

/* Whether any part of a span of time is wanted. */
static inline bool filter_takes_span(const struct profile_filter *filter, int64_t start,
                                     int64_t end)
{
    return MAX(end, start + 1) > filter->since && (!filter->until || start < filter->until);
}
