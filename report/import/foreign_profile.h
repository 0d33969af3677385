/*
 * What another profiler's file holds, in plain tables. A parser fills them, and only a file that
 * was read to its end becomes a recording. So a bad line stores nothing, samples may come in any
 * order, and the run's id can follow from the contents.
 *
 * Texts, frames, stacks and threads are numbers, and adding one again gives the same number.
 */
#pragma once

#include "common/intern.h"
#include "proto/segment.h"
#include "report/import/input.h"

#define FOREIGN_MEMORY_LIMIT (2048 * MIB)
#define FOREIGN_SAMPLES_EVENT "samples" /* of a length that the file does not give */

/* The bytes of these four are compared, so they have no padding. */

/* The fields are those of a frame_description. The build ID is a text, in hexadecimal. */
struct foreign_frame {
    uint64_t address;
    uint32_t path, build_id, name, file, line;
    uint16_t module_kind, kind;
};

struct foreign_thread {
    uint32_t pid, tid, process_name, name;
};

struct foreign_event {
    uint64_t period;
    uint32_t name;
    uint16_t kind; /* of its samples; KIND_OTHER unless they weigh nanoseconds */
    uint16_t user_only;
};

struct foreign_sample {
    int64_t time; /* on the file's own clock; 0 if it is untimed */
    uint64_t weight, count;
    uint32_t stack, thread, attributes;
    uint32_t cpu : 16, event : 12, kind : 4;
};

_Static_assert(SAMPLE_TYPE_LIMIT <= 1 << 12, "a sample has room for its event's number");

typedef ARRAY(uint32_t) frame_list;

/* A local one can be declared AUTO(foreign_profile). */
struct foreign_profile {
    const char *name;   /* of the file */
    const char *format; /* as reports name it */
    uint32_t hostname, architecture;

    bool is_timed;       /* each sample has a time of its own */
    int64_t duration;    /* of an untimed one, if that is known */
    int64_t wall_offset; /* the wall clock less the file's, if `has_date` */
    bool has_date;
    int64_t written_at; /* otherwise it is taken to end then */

    struct intern texts, frames, stacks, thread_keys;
    ARRAY(struct foreign_thread) threads;
    ARRAY(struct foreign_event) events;
    size_t default_event; /* to show, unless one is CPU time */
    ARRAY(struct foreign_sample) samples;
    uint64_t total_weights[SAMPLE_TYPE_LIMIT], total_count, lost;

    ARRAY(char *) notes;
    bool has_cut_text;
};

struct foreign_profile foreign_profile_of(const char *name, int64_t written_at);
void foreign_profile_release(struct foreign_profile *profile);
#define foreign_profile_auto foreign_profile_release

/* Text 0 is empty. One that is too long for the stream is cut, with a note. */
uint32_t foreign_add_text(struct foreign_profile *profile, struct text_span text);
uint32_t foreign_add_frame(struct foreign_profile *profile, struct foreign_frame frame);
uint32_t foreign_add_thread(struct foreign_profile *profile, struct foreign_thread thread);

/* The failures of these three do not name the file, so that the caller can say where in it. */

/* A second event of CPU time is only counted, since adding the two would count that time twice. */
bool foreign_add_event(struct foreign_profile *profile, struct foreign_event event,
                       struct error *error);
/* Sets the sample's stack and kind. `frames` are innermost first. */
bool foreign_add_sample(struct foreign_profile *profile, struct foreign_sample sample,
                        const frame_list *frames, struct error *error);
/* `more` is what the parser holds besides. */
bool foreign_check_size(const struct foreign_profile *profile, size_t more, struct error *error);

/* Valid until the next addition. */
static inline const char *foreign_text(const struct foreign_profile *profile, uint32_t number)
{
    return intern_key(&profile->texts, number);
}

static inline struct foreign_frame foreign_frame(const struct foreign_profile *profile,
                                                 uint32_t number)
{
    return *(const struct foreign_frame *)intern_key(&profile->frames, number);
}

/* A frame in the file that perf and pprof call `path`. The address tells a kernel module. */
struct foreign_frame foreign_frame_in(struct foreign_profile *profile, struct text_span path,
                                      uint64_t address);
/* Gives it a place in a source file. That is a Python frame's module too, as in recordings. */
void foreign_place_frame(struct foreign_profile *profile, struct foreign_frame *frame,
                         struct text_span file, uint32_t line);

/* In foreign_recording.c: appends it as one run. */
bool foreign_write_recording(struct foreign_profile *profile, struct buffer *recording,
                             struct error *error);
