/* The records that the kernel writes to a ring, as far as they are asked for here. */
#pragma once

#include "agent/batch/stack.h"
#include "agent/kvm/domain_samples.h"
#include "agent/perf/payload.h"
#include "agent/target/process_table.h"
#include "common/buffer.h"

#include <linux/perf_event.h>

#define RECORD_SIZE_LIMIT (64 * KIB)
/* Every sample has these, and every other record ends with the first three. */
#define RECORD_FIELDS (PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ID | PERF_SAMPLE_CALLCHAIN)

/* Pointers in it point into the bytes that it was parsed from. */
struct perf_record {
    uint32_t type; /* PERF_RECORD_..., with MMAP given as MMAP2; 0 if it is malformed */
    const void *bytes;
    size_t size;
    struct task_id task;
    int64_t time;
    uint64_t event_id;

    union {
        struct {
            uint64_t period;        /* or 0 if it is not known */
            uint64_t exact_address; /* of a precise event; the stacks are of a moment later */
            struct guest_tick guest;
            bool is_in_guest; /* then the stacks are the VMM's */
            struct kernel_chain kernel;
            struct sample_payload payload; /* all zeros, unless a BPF program wrote the sample */
            bool has_user;
            struct snapshot user;
        } sample;
        struct mapping mapping;
        struct {
            const char *text;
            bool by_exec;
        } name;
        struct task_id parent; /* of a fork */
        uint64_t lost;         /* also with the type 0: the samples that it stands for */
    };
};

/* `bytes` are one whole record, aligned to 8. A malformed one gets the type 0. */
void perf_record_parse(const void *bytes, size_t size, uint64_t sample_type,
                       struct perf_record *record);

/* Appends a copy of the record, less the part of a sample's stack area that was not filled. */
void perf_record_copy_compact(const void *bytes, size_t size, uint64_t sample_type,
                              struct buffer *out);
