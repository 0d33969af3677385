/* How far a destination has got in the outbox, in a file beside it. */
#pragma once

#include "host/push/destination.h"
#include "host/push/outbox.h"

/* Pyroscope answers once a profile is in its object store, which takes about half a second. */
#define PARALLEL_LIMIT 64

/* A record of which some is still to be delivered. */
struct open_record {
    uint64_t place, samples_left;
    struct flat_position next;
};

struct push_progress {
    uint64_t checksum;
    struct outbox_place next; /* of all before it, only the open records are left */
    uint64_t open_count;
    struct open_record open[PARALLEL_LIMIT];
};

/*
 * A new destination takes over from one of its protocol that is no longer named, as when a URL is
 * put right. The progress of any other that has gone is deleted.
 */
void progress_reassign(const char *folder, const struct destination *destinations, size_t count);

/* Returns its file, or -1. A destination that has none starts at the end. */
int progress_open(const char *folder, const struct destination *destination,
                  struct outbox_extent extent, struct push_progress *progress, struct error *error);
/* It outlasts the program at once, and a loss of power once the kernel has written it out. */
bool progress_save(int fd, struct push_progress *progress);
