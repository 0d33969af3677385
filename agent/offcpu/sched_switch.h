/* The BPF programs that sample waits as they end. */
#pragma once

#include "agent/bpf/sample_filter.h"

struct sched_switch;

/* Waits that are shorter than `period` are sampled, not all reported. */
struct sched_switch *sched_switch_new(const struct bpf_filter *filter, uint64_t period,
                                      struct error *error);
void sched_switch_free(struct sched_switch *switches);
DEFINE_AUTO(sched_switch)

bool sched_switch_set_period(uint64_t period);
