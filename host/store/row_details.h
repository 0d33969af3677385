/* A stored row's details, read back. The store may be damaged, so they are checked again. */
#pragma once

#include "common/buffer.h"
#include "common/cursor.h"
#include "host/store/row.pb-c.h"
#include "report/profile/overlap.h"

struct row;

bool details_are_sound(const Virtprof__RowDetails *details, int64_t start);
/* NULL if they, or the row's start, are not sound. */
Virtprof__RowDetails *details_unpack(struct cursor packed, int64_t start);
Virtprof__RowDetails *details_of_row(const struct row *row);
void details_free(Virtprof__RowDetails *details);
void details_append(struct buffer *packed, const Virtprof__RowDetails *details);

static inline void details_auto(Virtprof__RowDetails **holder)
{
    details_free(*holder);
}

/* One of the label sets that the details' threads name; empty if there is no such. */
const char *details_label_set(const Virtprof__RowDetails *details, uint32_t number);

/* These two add to the profile, and return its number for what they added. */
uint32_t details_add_guest(struct profile *profile, const char *name,
                           const Virtprof__RowDetails *details);
uint32_t details_add_thread(struct profile *profile, uint32_t guest, uint32_t run,
                            const Virtprof__RowThread *thread, const char *labels,
                            const char *attributes);
/* As batch_loader_add_header(). */
bool details_add_header(struct profile *profile, const Virtprof__RowDetails *details,
                        struct batch_header *header);
