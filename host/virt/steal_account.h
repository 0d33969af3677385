/* How one domain's vCPUs fared on the host, and who is likely to blame. No I/O. */
#pragma once

#include "host/virt/host_threads.h"
#include "proto/virtprof.pb-c.h"

#define RIVAL_LIMIT 4 /* in a settled account */
#define RIVAL_CPU_LIMIT 8

struct account_rival {
    char *name; /* host processes of one name count as one */
    bool is_domain;
    uint64_t taken; /* the part of the delay that it explains */
    uint32_t cpus[RIVAL_CPU_LIMIT];
    size_t cpu_count;
};

/* Starts as all zeros. Times are summed over the vCPUs. */
struct account {
    int64_t start, duration; /* by the wall clock; both 0 if nothing could be measured */
    uint32_t vcpu_count;
    uint64_t run, delay;
    uint64_t throttled; /* a part of the delay */
    ARRAY(struct account_rival) rivals;
};

/* The delay of a QEMU's vCPUs in these turns. */
uint64_t turns_delay(const turn_list *turns, const struct activity_process *qemu);
/* Adds what the turns, in order of CPU, say of a QEMU. */
void account_add_turns(struct account *account, const turn_list *turns,
                       const struct activity_process *qemu, uint64_t throttled);
/* Keeps the few rivals that matter, most first. */
void account_settle(struct account *account);
void account_release(struct account *account);
#define account_auto account_release

/* A settled account as a batch, which is a segment of its own. It borrows from the account. */
struct account_batch {
    Virtprof__Batch batch; /* without host_clocks if nothing could be measured */
    Virtprof__Machine machine;
    Virtprof__Sampling sampling;
    Virtprof__HostClocks clocks;
    Virtprof__Rival rivals[RIVAL_LIMIT], *rival_list[RIVAL_LIMIT];
};

void account_to_batch(struct account *account, char *domain, uint64_t number,
                      struct account_batch *out);
