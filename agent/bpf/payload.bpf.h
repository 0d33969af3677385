/* Building a sample's payload. payload_abi.h has its layout. */
#pragma once

#include "agent/bpf/payload_abi.h"

#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

/*
 * Each object has its own. The kernel lets no perf_event program interrupt another, but one may
 * interrupt the scheduler's tracepoints.
 */
struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, 1);
    __uint(key_size, sizeof(__u32));
    __uint(value_size, PAYLOAD_SIZE_LIMIT);
} payload_buffer SEC(".maps");

struct payload_builder {
    __u8 *bytes; /* the verifier cannot know that this is never NULL */
    __u64 size;
};

static __always_inline struct payload_builder payload_begin(void)
{
    return (struct payload_builder){bpf_map_lookup_elem(&payload_buffer, &(__u32){0}), 0};
}

/* Returns where the body goes, or NULL if there is no room. */
static __always_inline void *payload_add(struct payload_builder *payload, enum section_tag tag,
                                         __u32 size)
{
    if (!payload->bytes ||
        payload->size > PAYLOAD_SIZE_LIMIT - sizeof(struct section_header) - size)
        return 0;

    struct section_header *header = (struct section_header *)(payload->bytes + payload->size);

    *header = (struct section_header){tag, size};
    payload->size += sizeof(*header) + size;
    return header + 1;
}

/* A reader takes a missing number for 0, so that is not sent. */
static __always_inline void payload_add_number(struct payload_builder *payload,
                                               enum section_tag tag, __u64 number)
{
    __u64 *body = number ? payload_add(payload, tag, sizeof(number)) : 0;

    if (body)
        *body = number;
}
