/* The BPF program that keeps other processes' ticks out of the rings. It only saves work. */
#pragma once

#include "agent/target/selection.h"

struct filter;

/* It starts with no targets. Nothing of it stays in the kernel once its descriptors close. */
struct filter *filter_new(const struct selection *selection, struct error *error);
void filter_free(struct filter *filter);
DEFINE_AUTO(filter)

/* For PERF_EVENT_IOC_SET_BPF. */
int filter_program(const struct filter *filter);

/* From within a container, the program cannot tell the PIDs of a container nested in it. */
bool filter_can_see(const struct filter *filter, pid_t pid);
bool filter_add(struct filter *filter, pid_t pid, struct error *error);
void filter_remove(struct filter *filter, pid_t pid);
