/* What a host samples of its domains, beside their processes' own stacks. */
#pragma once

#include "agent/batch/batcher.h"
#include "agent/kvm/exit_tracer.h"

struct guest_tick {
    uint64_t address;
    bool is_said_in_kernel;
};

/* With `keeps_address`, one in the guest's kernel is left for a guest_symbolizer to name. */
struct frame domain_tick_frame(struct module_cache *modules, struct thread *thread,
                               struct guest_tick tick, bool keeps_address);

/* Adds the sample types of exits. */
void domain_describe_exits(Virtprof__Sampling *sampling);
/* Adds those since the last call, at `time`. */
void domain_add_exits(struct exit_tracer *tracer, struct process_table *processes,
                      struct batcher *batcher, int64_t time);

struct domain_poll {
    int64_t time;
    bool adds_waits;        /* of each vCPU for a host CPU, since the last poll */
    const char *why_unseen; /* that the sampler cannot see into guests; or NULL */
};

/* Also tells, once for each domain, what cannot be seen of it. */
void domains_poll(struct process_table *processes, struct batcher *batcher,
                  struct domain_poll poll);
