/* What a stack waits for, and which of the program's own functions asked, told from names alone. */
#pragma once

#include "common/map.h"
#include "report/profile/profile.h"

enum wait_kind {
    WAIT_OTHER,
    WAIT_MUTEX,
    WAIT_QUEUED_LOCK, /* each waiter sleeps on something of its own, so no address is the lock's */
    WAIT_FILE_LOCK,
    WAIT_KERNEL_LOCK,
    WAIT_GIL,
    WAIT_FUTEX, /* programs build locks on this and the next two, but mostly wait for work there */
    WAIT_CONDITION,
    WAIT_POLL,
    WAIT_QUEUE,
    WAIT_SLEEP,
    WAIT_DISK,
    WAIT_KINDS
};

extern const char *const wait_kind_names[WAIT_KINDS];

static inline bool wait_is_lock(enum wait_kind kind)
{
    return kind >= WAIT_MUTEX && kind <= WAIT_GIL;
}

static inline bool wait_may_be_lock(enum wait_kind kind)
{
    return kind == WAIT_OTHER || (kind >= WAIT_FUTEX && kind <= WAIT_POLL);
}

struct wait_site {
    enum wait_kind kind;
    const char *function; /* NULL if only the kernel and libraries are on the stack */
};

/* Frames are the profile's texts of the form PLACE`NAME, the innermost first. The caller frees the
 * list. */
string_list wait_frames_of_stack(struct profile *profile, uint32_t stack);
/* From a stack as a label set has it. */
string_list wait_frames_of_text(struct profile *profile, const char *folded);
/* Without its place, unless it has no name. */
const char *wait_frame_name(struct profile *profile, const char *frame);
bool wait_frame_is_kernel(const char *frame);

/* `known` is the caller's cache. */
struct wait_site wait_site_of(struct profile *profile, struct map *known,
                              const string_list *frames);
