/* The last few seconds of live batches, from which a profile can be made at any time. */
#pragma once

#include "report/profile/profile.h"

struct window;

struct window *window_new(int64_t length);
void window_free(struct window *window);
DEFINE_AUTO(window)

/* Copies the batch. A segment's batches must come one after the other. Safe from any thread. */
bool window_add(struct window *window, const Virtprof__Batch *batch, struct error *error);
/* Finished, and the caller's. It reaches back from the newest batch, and holds whole ones only. */
struct profile *window_profile(struct window *window);
