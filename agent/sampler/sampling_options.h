/* How the user asked for samples to be taken. All zeros leaves every choice to the agent. */
#pragma once

#include "common/base.h"

#define RECORD_FREQUENCY 999 /* the default, also for a recording that a host asks for */
#define DUMP_FREQUENCY 1999
#define LONGEST_PERIOD (UINT64_C(1) << 40)

struct sampling_options {
    const char *sampler; /* "hardware", "timer" or "ptrace"; NULL for auto */
    const char *event;   /* or several, with commas */
    uint32_t frequency;
    uint64_t period;
    bool off_cpu;
    bool exits;
    bool keeps_guest_addresses; /* of ticks in a guest's kernel, for a guest_symbolizer */
    bool gives_addresses;       /* in the process, for a host to name its exits by */
    bool is_dump;               /* take one stack of each thread, and end */
};
