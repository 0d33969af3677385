/* The BPF programs that sample waits as they end. */
#pragma once

#include "agent/bpf/sample_filter.h"

/* The caller releases `switches`, also after a failure. */
bool switches_follow(struct programs *switches, const struct filter *filter, struct error *error);
