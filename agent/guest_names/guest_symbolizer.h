/* Names the guest addresses in a run's batches, on their way to a sink. */
#pragma once

#include "agent/agent.h"
#include "agent/privileged/kallsyms.h"
#include "proto/segment.h"

struct guest_symbolizer;

/* `paths` are copies of guests' /proc/kallsyms. Each is tried for each domain. */
struct guest_symbolizer *guest_symbolizer_new(const string_list *paths, struct error *error);
void guest_symbolizer_free(struct guest_symbolizer *symbolizer);
DEFINE_AUTO(guest_symbolizer)

/* Takes a run's batch. It holds the last `delay` back, for what the guests' agents will say. */
bool guest_symbolizer_take(struct guest_symbolizer *symbolizer, const Virtprof__Batch *batch,
                           size_t delay, const struct agent_sink *sink, struct error *error);
bool guest_symbolizer_flush(struct guest_symbolizer *symbolizer, const struct agent_sink *sink,
                            struct error *error);

/* From the agent in the domain of that name. Any thread may call these. */

/* Takes `table`. */
void guest_symbolizer_set_kernel(struct guest_symbolizer *symbolizer, const char *name,
                                 struct kallsyms *table);
void guest_symbolizer_add_code(struct guest_symbolizer *symbolizer, const char *name,
                               const struct segment *segment, const Virtprof__Batch *batch);
/* When that agent has gone, and what it said may no longer hold. */
void guest_symbolizer_forget(struct guest_symbolizer *symbolizer, const char *name);
/* Whether a batch has had samples of it. */
bool guest_symbolizer_has_seen(struct guest_symbolizer *symbolizer, const char *name);
