/* The system call, which the C library does not wrap. */
#pragma once

#include "common/array.h"

#include <linux/perf_event.h>

/* A sampler needs a ring of at least this size for each CPU. */
#define SMALLEST_RING (64 * KIB)

/* A descriptor that closes on exec, or -1 with the cause in errno. `group` may be -1. */
int perf_open(const struct perf_event_attr *attr, pid_t pid, int cpu, int group);

typedef ARRAY(int) cpu_list;

/* Appends the CPUs of a list in the kernel's form, such as "0-3,8". */
void cpu_list_parse(const char *text, cpu_list *cpus);
void cpu_list_online(cpu_list *cpus);
