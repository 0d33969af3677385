/* Turns a host's recording into batches about each of its domains, for a store. */
#pragma once

#include "host/virt/steal_account.h"
#include "proto/sample_copy.h"

struct domain_sink {
    pid_t (*find_qemu)(void *context, const char *domain); /* 0 if it is none of libvirt's */
    batch_taker *take;
    void *context;
};

/* Starts with its first two fields alone. */
struct domain_batches {
    struct domain_sink sink;
    int64_t interval; /* of those that it gives */

    struct segment source;
    ARRAY(struct domain_batch *) open;
    Virtprof__Sampling *sampling; /* of the open ones */
    int64_t start, end, wall_offset;
    uint64_t last_number;
};

bool domain_batches_add(struct domain_batches *batches, const Virtprof__Batch *batch,
                        struct error *error);
/* Gives the open ones, and forgets the recording. */
void domain_batches_finish(struct domain_batches *batches);
