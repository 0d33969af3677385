/* The BPF programs that sample waits as they end. */
#pragma once

#include "agent/bpf/sample_filter.h"

/* The caller releases `switches`, also after a failure. */
bool sched_switch_attach(struct bpf_programs *switches, const struct bpf_filter *filter,
                         struct error *error);
