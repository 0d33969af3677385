/* The BPF programs that sum VM exits. */
#pragma once

#include "agent/bpf/sample_filter.h"
#include "agent/kvm/exit_abi.h"
#include "common/buffer.h"

struct exit_tracer;

/* It sums the exits of the filter's targets. */
struct exit_tracer *exit_tracer_new(const struct bpf_filter *filter, struct error *error);
void exit_tracer_free(struct exit_tracer *tracer);
DEFINE_AUTO(exit_tracer)

/*
 * Takes the sums out, and appends each as a struct exit_key and a struct exit_sum. Returns how many
 * exits there was no room for since the last call.
 */
uint64_t exit_tracer_drain(struct exit_tracer *tracer, struct buffer *sums);
