/* How one domain's vCPUs fared on the host, and who is likely to blame. No I/O. */
#pragma once

#include "host/virt/domain_xml.h"
#include "host/virt/host_threads.h"
#include "proto/virtprof.pb-c.h"

#define NEIGHBOUR_LIMIT 4 /* in a settled account */
#define NEIGHBOUR_CPU_LIMIT 8

struct account_neighbour {
    char *name; /* host processes of one name count as one */
    bool is_domain;
    uint64_t taken; /* the part of the delay that it explains */
    uint32_t cpus[NEIGHBOUR_CPU_LIMIT];
    size_t cpu_count;
};

/* Starts as all zeros. Times are summed over the vCPUs. */
struct steal_account {
    int64_t start, duration; /* by the wall clock; both 0 if nothing could be measured */
    uint32_t vcpu_count;
    uint64_t run, delay;
    uint64_t throttled; /* a part of the delay */
    ARRAY(struct account_neighbour) neighbours;
};

/* The delay of a QEMU's vCPUs in these CPU slices. */
uint64_t slices_delay(const slice_list *slices, const struct host_process *qemu);
/* Adds what the slices, in order of CPU, say of a QEMU. */
void account_add_slices(struct steal_account *account, const slice_list *slices,
                        const struct host_process *qemu, uint64_t throttled);
/* Keeps the few neighbours that matter, most first. */
void account_settle(struct steal_account *account);
void account_release(struct steal_account *account);
#define steal_account_auto account_release

/*
 * The batch lasts until this returns. Its machine's hostname is the domain's name, and it has no
 * host_clocks if nothing could be measured.
 */
typedef void batch_taker(void *context, const Virtprof__Batch *batch);

/* Gives a settled account as a batch, which is a segment of its own. */
void account_write_batch(struct steal_account *account, char *domain,
                         const struct openstack_instance *openstack, uint64_t number,
                         batch_taker *take, void *context);
