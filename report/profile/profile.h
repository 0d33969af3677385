/*
 * The one model that every view is made from, whatever it was read from.
 *
 * A loader adds guests, samplings, threads, frames and stacks, and gets a number for each; adding
 * a thing again gives the same number. Then it adds samples, which the profile filters and sums as
 * they come. A loader may filter too, to save work, but need not. After profile_finish(), views
 * read the arrays.
 *
 * Texts are copied, and last as long as the profile. Within a profile, equal texts are the same
 * pointer. None is NULL once added, and none can be trusted. Times count from 1970.
 */
#pragma once

#include "report/profile/profile_entries.h"
#include "report/profile/sample_filter.h"
#include "report/profile/steal_time.h"
#include "report/symbolize/debug_search.h"

#define PROFILE_MEMORY_LIMIT (4096 * MIB)

/* Besides these, a time step can be any number of nanoseconds: samples are summed in buckets. */
#define TIME_STEP_NONE 0  /* sum over all time */
#define TIME_STEP_EXACT 1 /* keep each sample, with its CPU */

/* Batches follow each other by the monotonic clock, so by the wall clock they miss by a little. */
#define BATCH_SEAM (50 * MILLISECOND)

/* What to take from debug files. Each includes those before it. */
enum detail {
    DETAIL_NAMES, /* of functions that came without one */
    DETAIL_LINES,
    DETAIL_INLINED,
};

struct profile {
    const struct profile_filter *filter;
    int64_t time_step;
    /*
     * Set by a caller that will not ask which thread had which stack. A loader may then pair them
     * as it likes, as long as each keeps its own total. Stolen samples must stay with their guest,
     * since a finding names the function that it lost most in.
     */
    bool pools_stacks;
    /* The same among the threads of one process, whose own totals then need not be right either. */
    bool pools_threads;
    /* Set by a caller that wants only totals. A loader may then give every sample no frames. */
    bool skips_stacks;
    /* Set by a caller that will ask for them. Otherwise a thread has one entry, with none. */
    bool keeps_labels, keeps_attributes, keeps_runs;
    /* Set to keep the files and lines that a runtime's frames bring, whatever the `detail`. */
    bool keeps_source_places;
    /* Set to fill `batches`. */
    bool keeps_batches;
    /* Set to keep what a report cannot show at once: unlike events, and runtimes' own frames. */
    bool keeps_all;
    /* Set by a caller that leaves the terminal free while a store is read. */
    bool shows_progress;
    /* Set by a loader that knows only which batch a sample was in. Batches then count whole. */
    bool has_batch_times;
    /* Set before loading, by a caller that wants debug files read. It must outlast the profile. */
    struct debug_search *debug_search;
    bool adds_inlined; /* also with DETAIL_NAMES, where DWARF is at hand */
    enum detail detail;

    /* These may hold entries that no sample refers to. */
    ARRAY(struct profile_guest) guests;
    ARRAY(struct profile_sampling) samplings;
    ARRAY(struct profile_run) runs;
    ARRAY(struct profile_process) processes;
    ARRAY(struct profile_thread) threads;
    ARRAY(struct profile_module) modules;
    ARRAY(struct profile_function) functions;
    ARRAY(struct profile_frame) frames;
    ARRAY(struct profile_stack) stacks;

    ARRAY(struct profile_sample) samples; /* once finished, in order of time */
    ARRAY(struct profile_span) coverage;  /* once finished, by guest and time, without overlaps */
    ARRAY(struct profile_span) host_coverage; /* while loading: that of a collector's own samples */
    ARRAY(struct clock_reading) readings;     /* once finished, by guest and time */
    ARRAY(struct profile_batch) batches;
    ARRAY(struct profile_note) notes;
    uint64_t notes_turned_away;
    uint64_t losses[LOSS_CAUSES];
    uint64_t unknown_samples; /* of kinds that this version does not know */
    bool may_lack_samples;    /* beyond those: batches are missing, or a run's end is not known */
    bool was_recorded_here;   /* of all its files; see recording_origin.h */
    bool is_widened_to_hours;
    int64_t thinned_start, thinned_end; /* all that a store had thinned lies between these, or 0 */

    const char *source_name; /* of its files, without their folders; NULL for a store */

    /* To say why a profile is empty. */
    uint64_t rejected[REJECTIONS];
    bool was_offered_waits, was_offered_exits;
    int64_t offered_start, offered_end; /* the wanted guests' coverage, before it was cut to fit */
    const char *why_empty; /* a loader that knows better sets this, through profile_text() */

    /* Set by profile_finish(). */
    struct profile_total totals[SAMPLE_KINDS];
    int64_t start, end;
    bool left_out_host;                 /* its samples of a guest whose agent was sampling too */
    const char *counted_event;          /* what used weights count, or NULL for nanoseconds */
    ARRAY(struct profile_event) events; /* that one first, and then the others that have samples */
    /* See unsampled.h. The time is that of its rows, which are in no total. */
    double unsampled_share; /* or SHARE_UNKNOWN */
    uint64_t unsampled_time;
    uint64_t counted_time, unseen_system_time; /* by the kernel; the latter in user-only runs */

    ARRAY(struct profile_steal_function) steal_functions; /* set by findings_attribute() */

    struct profile_index *index;
    struct overlap *overlap;
    struct gaps *gaps;
    struct unsampled *unsampled;
};

/* The filter, which may be NULL, must outlast the profile. */
struct profile *profile_new(const struct profile_filter *filter, int64_t time_step);
void profile_free(struct profile *profile);
DEFINE_AUTO(profile)

/* NULL gives the empty text. */
const char *profile_text(struct profile *profile, const char *text);

uint32_t profile_add_guest(struct profile *profile, struct profile_guest guest);
uint32_t profile_add_sampling(struct profile *profile, struct profile_sampling sampling);
uint32_t profile_add_run(struct profile *profile, uint32_t guest, const uint8_t *id, size_t size);
uint32_t profile_add_process(struct profile *profile, struct profile_process process);
uint32_t profile_add_thread(struct profile *profile, struct profile_thread thread);
uint32_t profile_add_module(struct profile *profile, struct profile_module module);
uint32_t profile_add_frame(struct profile *profile, struct source_frame given);
/* The outermost frame's caller is STACK_COMPLETE or STACK_TRUNCATED. Inlined calls are added too.
 */
uint32_t profile_add_stack(struct profile *profile, uint32_t frame, uint32_t caller);

/*
 * Gives a sample that has its batch's sampling the kind of a track_series_kind(). One of another
 * sample type becomes a used sample of that type's sampling.
 */
void profile_set_kind(const struct profile *profile, struct profile_sample *sample,
                      uint32_t series_kind);
/* A sample of a kind that this version does not know is only counted. */
void profile_add_sample(struct profile *profile, struct profile_sample sample);
/* Faster, for a loader that sums its samples itself: this one is kept apart from its like. */
void profile_add_sum(struct profile *profile, struct profile_sample sum);
/* Whether the filter wants any of a batch's time. */
bool profile_wants_span(const struct profile *profile, int64_t start, int64_t end);
/* The part of a wanted batch that counts. */
struct profile_span profile_fit_span(const struct profile *profile, uint32_t guest, int64_t start,
                                     int64_t end);
/*
 * Call this for each batch, or run of batches. It returns whether the filter wants any of it; if
 * not, its losses and notes should not be added.
 */
bool profile_add_coverage(struct profile *profile, uint32_t guest, uint32_t sampling, int64_t start,
                          int64_t end);
/*
 * What the clocks said during a batch, or run of batches. They speak of the guest as a whole, so
 * only the filters on guests and time apply. It needs no coverage: the host also measures domains
 * that have no agent. The reading's guest_name is filled in.
 */
void profile_add_reading(struct profile *profile, uint32_t guest, struct clock_reading reading);
/* A cause that this version does not know counts as LOSS_OTHER. */
void profile_add_loss(struct profile *profile, unsigned cause, uint64_t count);
void profile_add_note(struct profile *profile, const char *guest_name, int64_t time,
                      const char *text);
/* The same, for one that may have been repeated already. */
void profile_repeat_note(struct profile *profile, struct profile_note note);

size_t profile_memory(const struct profile *profile);
/* Fails once the profile is over its memory limit. Loaders ask after each batch. */
bool profile_check_size(const struct profile *profile, struct error *error);

/*
 * Ends the loading. Unlike events are never added up: if there are several, this keeps CPU time,
 * or else the event that happened most, and adds a note that says how to see the others.
 */
void profile_finish(struct profile *profile);

/* Whether the length of any of its runs is not known. */
bool profile_lacks_duration(const struct profile *profile);
/* Whether a span of time reaches beyond the range that was asked for. */
bool profile_exceeds_range(const struct profile *profile, int64_t start, int64_t end);
/* Whether whole batches took a finished profile beyond the range that was asked for. */
bool profile_is_widened(const struct profile *profile);

/* Demangled when first asked for; "module+0xSTART" if it has no name. */
const char *profile_function_name(struct profile *profile, uint32_t function);
/* The value of a guest's label, or NULL. */
const char *profile_label(const struct profile_guest *guest, const char *key);
/* One guest's readings in a finished profile, in order of time. */
const struct clock_reading *profile_readings(const struct profile *profile, const char *guest_name,
                                             size_t *count);

static inline const struct profile_guest *profile_guest_of(const struct profile *profile,
                                                           const struct profile_sample *sample)
{
    uint32_t process = profile->threads.items[sample->thread].process;

    return &profile->guests.items[profile->processes.items[process].guest];
}

static inline const char *profile_process_name(const struct profile *profile,
                                               const struct profile_thread *thread)
{
    return profile->processes.items[thread->process].name;
}

/* The innermost frame of a stack from STACK_FIRST on. */
static inline const struct profile_frame *profile_frame_of(const struct profile *profile,
                                                           uint32_t stack)
{
    return &profile->frames.items[profile->stacks.items[stack].frame];
}
