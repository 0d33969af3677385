/* The sections that a BPF program sent with a sample. */
#pragma once

#include "agent/bpf/payload_abi.h"
#include "common/cursor.h"

/* A section that was not sent is all zeros. */
struct sample_payload {
    uint64_t period, lateness, own_frames, wake_up;
    char name[16];
    struct wait_section wait;
    struct event_section event;
    struct cursor capture, red_zone, side_stack, stack; /* within the raw data */
};

/* Steps over sections that it does not know, and over the kernel's padding. */
struct sample_payload payload_parse(struct cursor raw);
