/* The entries of a profile's arrays. profile.h says how they are added. */
#pragma once

#include "proto/frame_kind.h"
#include "proto/segment.h"
#include "report/profile/sample_filter.h"

/* In the place of a frame's line: a store has given that up, and its address in its function. */
#define LINE_THINNED UINT32_MAX

#define NO_FRAME UINT32_MAX
#define NO_SAMPLING UINT32_MAX

/* These two have the values of Kind and Cause in the stream. */
enum sample_kind {
    SAMPLE_USED,
    SAMPLE_STOLEN,
    SAMPLE_BLOCKED,
    SAMPLE_RUNNABLE,
    SAMPLE_KINDS
};

enum loss_cause {
    LOSS_OTHER,
    LOSS_RING_FULL,
    LOSS_THROTTLED,
    LOSS_BACKLOG_FULL,
    LOSS_WORKER_FAILED,
    LOSS_MULTIPLEXED,
    LOSS_CAUSES
};

/* The step of the filter that turned a sample away, in the order that they are tried. */
enum rejection {
    REJECTED_NOT,
    REJECTED_GUEST,
    REJECTED_HOST,
    REJECTED_LABEL,
    REJECTED_TIME,
    REJECTED_EVENT,
    REJECTED_PID,
    REJECTED_NAME,
    REJECTED_PROCESS_LABEL,
    REJECTED_THREAD,
    REJECTED_MODULE,
    REJECTED_FUNCTION,
    REJECTED_EXCLUDED,
    REJECTIONS
};

/* In each struct, the fields after the blank line are the profile's to fill. */

/* A guest under one description. With other labels or another kernel, it gets another entry. */
struct profile_guest {
    const char *name, *platform, *architecture, *instance_type;
    const char *host; /* whose collector stored its samples; empty if none did */
    const struct label *labels;
    size_t label_count;

    enum rejection rejection;
    int64_t booted; /* by the last batch that was read */
};

/* Exits become used samples: their time is the weight, and their number the count. */
enum exit_part {
    NOT_OF_EXITS,
    EXITS_COUNTED,
    EXITS_TIMED,
};

struct profile_sampling {
    const char *sampler, *reason, *event;
    uint64_t period;
    uint64_t window_samples, largest_block; /* as in the stream */
    bool counts_events; /* the weights of used samples are events, not nanoseconds */
    bool user_only;
    bool sees_stolen;             /* so that no stolen samples means no steal time */
    bool off_cpu;                 /* waits were sampled too */
    bool is_of_host;              /* a collector took it, of a domain */
    bool is_imported, is_untimed; /* as in the stream */
    bool is_secondary;            /* its file names another event as the one to show */
    enum exit_part exit_part;
    /* The samplings of its other sample types; NO_SAMPLING for one that is not understood. */
    const uint32_t *others;
    size_t other_count;

    enum rejection rejection;
    bool is_left_out;      /* its event is unlike the profile's */
    bool has_coverage;     /* in the wanted guests and times */
    uint64_t sample_count; /* used ones */
};

/* A process under one name. One that runs another program gets another entry. */
struct profile_process {
    uint32_t guest, pid;
    uint64_t start;
    const char *name;

    enum rejection rejection;
};

/* One agent's sampling of one guest. */
struct profile_run {
    int64_t duration; /* within the range that was asked for */
    bool is_untimed;  /* it was imported as sums; then a duration of 0 is not known */
    bool tells_of_command, ends_command;
    bool has_start, is_cut; /* its first batch is in that range; one is there only in part */
};

/* A thread has an entry for each combination of these that its samples have, and the profile keeps.
 */
struct profile_thread {
    uint32_t process, tid;
    const char *name;
    const char *labels, *attributes; /* of its process, and of its samples */
    uint32_t run;                    /* its place among the runs, from 1; 0 if that is not known */

    enum rejection rejection;
};

struct profile_module {
    Virtprof__ModuleKind kind;
    const char *path;
    const uint8_t *build_id;
    size_t build_id_size;

    const char *name;              /* without its folder */
    struct source_map *source_map; /* NULL if there is none, or none was needed yet */
    bool was_looked_for;           /* at least among the files at hand */
    bool was_sought;
    bool has_rejected_samples; /* which got as far as the filter on modules */
    enum rejection rejection;
};

/* One for each module name and raw name, so that builds and architectures merge. */
struct profile_function {
    const char *module_name;
    const char *raw_name; /* empty if it has none */
    uint64_t start;       /* only where it has no name */
    const struct frame_kind *kind;
    bool is_wanted, is_excluded;
    const char *name; /* read it through profile_function_name() */
};

/* A frame as a source has it. The fields are as in the stream's Dictionary, and texts may be NULL.
 */
struct source_frame {
    uint32_t module; /* the profile's number */
    uint64_t address, depth;
    const char *raw_name, *file;
    uint32_t kind, line;
};

/* An inlined call is a frame of its own, at the same address as the one that it is inlined in. */
struct profile_frame {
    uint32_t module, function;
    uint64_t address; /* kept only for lines, inlined calls and TIME_STEP_EXACT */
    const char *file; /* NULL if unknown */
    uint32_t line;
    uint32_t start_line; /* of its function, if a debug file tells */
    uint32_t inlined_in; /* or NO_FRAME */
    uint32_t innermost;  /* of the frames at this address; kept in the outermost only */
};

/* A caller's number is lower than its callee's. STACK_COMPLETE and STACK_TRUNCATED have no frame.
 */
struct profile_stack {
    uint32_t frame, caller;
    bool is_truncated, has_guess;
    bool has_wanted_function, has_excluded_function;
    enum rejection rejection;
    uint32_t last_sum; /* while loading: a guess at where its next sample belongs */
};

/* One sample, or the sum of `count` of them. Unsampled time has a count of 0. */
struct profile_sample {
    int64_t time; /* as kept: 0, the start of a bucket, or exact */
    uint64_t weight, count;
    uint32_t thread, stack, sampling;
    uint16_t cpu; /* kept with TIME_STEP_EXACT only */
    uint8_t kind;
};

/* A time when a guest was being sampled, whether or not anything ran. */
struct profile_span {
    const char *guest_name;
    int64_t start, end;
};

struct profile_note {
    const char *guest_name; /* empty in a note about the source, such as damage */
    int64_t time;           /* the first, if it was repeated; 0 if it has none */
    const char *text;
    uint64_t repeats;
};

/* A batch that the filter wanted, without its samples. */
struct profile_batch {
    const uint8_t *run_id;
    uint64_t number;
    uint32_t guest, sampling;
    uint32_t run;          /* as in a thread; 0 if it is only the host's figures for a domain */
    int64_t start, end;    /* of the part that counts */
    const uint8_t *header; /* a packed Batch, with no machine, dictionary or tracks */
    size_t header_size;
};

/* The function that lost most within a guest's finding, where that took a second reading. */
struct profile_steal_function {
    const char *guest_name;
    const char *function; /* NULL if no sample was stolen then */
    double share;
};

struct profile_total {
    uint64_t weight, count;
};

/* The used samples of one event, or of all that weigh CPU time. */
struct profile_event {
    const char *name;
    bool is_time;
    struct profile_total total;
};
