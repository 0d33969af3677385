/*
 * What a BPF program sends with a sample, as PERF_SAMPLE_RAW: sections, each a header and a body.
 * A new kind of section is a tag and a body here, and a row in agent/perf/payload.c.
 */
#pragma once

#include "agent/runtime/capture_abi.h"
#include "agent/unwind/side_stack_abi.h"

#define PAYLOAD_SIZE_LIMIT 32768 /* the most that a per-CPU map holds */

enum section_tag {
    SECTION_PERIOD = 1, /* __u64: events since the sample before */
    SECTION_LATENESS,   /* __u64: nanoseconds by which a tick came late */
    SECTION_WAIT,       /* struct wait_section */
    SECTION_OWN_FRAMES, /* __u64: frames at the top of the kernel's stack that ran the program */
    SECTION_CAPTURE,    /* struct capture, as far as it is filled */
    SECTION_WAKE_UP,  /* __u64: the id of this wake-up; or with a wait, of the one that ended it */
    SECTION_NAME,     /* 16 bytes: the thread's */
    SECTION_RED_ZONE, /* RED_ZONE_SIZE bytes */
    SECTION_SIDE_STACK, /* struct side_stack, as far as it is filled */
    SECTION_EVENT,      /* struct event_section */
    SECTION_STACK,      /* all of it, from the stack pointer up; the kernel then copies none */
};

struct section_header {
    __u32 tag;
    __u32 size; /* of the body; a multiple of 8 */
};

/* Of a tracepoint, or of an event beside the main one. */
struct event_section {
    __u64 weight; /* never 0 */
    __u32 index;  /* in the run's list of events */
    __u32 is_idle;
};

/* A wait that has just ended, in nanoseconds. */
struct wait_section {
    __u64 blocked, runnable;
};
