/* The BPF programs that keep other processes' ticks out of the rings, and mark late ones. */
#pragma once

#include "agent/bpf/sample_filter_abi.h"
#include "agent/runtime/capture_abi.h"
#include "agent/target/selection.h"

#include <sys/utsname.h>

struct bpf_filter;
struct bpf_object;

enum filter_program {
    FILTER_EVENT,         /* passes nothing, and writes the targets' samples to an output */
    FILTER_PRECISE_EVENT, /* passes the targets' samples, which then have no payload */
    FILTER_TICK,          /* for a timer: writes the targets' ticks, with their lateness */
    FILTER_LATE_TICK,     /* the same, but only the late ones */
    FILTER_PROGRAMS
};

struct filter_request {
    const struct selection *selection;
    bool wanted[FILTER_PROGRAMS];
    bool has_tracepoints; /* whose programs will share the filter's settings */
};

/*
 * From Linux 5.19 until 6.1.36 and 6.4, reading user memory takes a lock that the interrupted code
 * may hold, which hangs the machine. Red Hat's 5.14 may have that change too.
 */
bool filter_may_read_user(const struct utsname *kernel);

/* Whether it does here, for a timer. If so, this gives filter_why_no_capture(). */
bool filter_loads(const char **why_no_capture);
/* It starts with no targets. */
struct bpf_filter *filter_new(const struct filter_request *request, struct error *error);
void bpf_filter_free(struct bpf_filter *filter);
DEFINE_AUTO(bpf_filter)

/* For PERF_EVENT_IOC_SET_BPF. */
int filter_program(const struct bpf_filter *filter, enum filter_program program);
/* Without a description of the kernel's types, no tick is ever found late. */
bool filter_checks_ticks(const struct bpf_filter *filter);
/* Whether the programs write to the short outputs too, and not only to each CPU's last. */
bool filter_fits_copies(const struct bpf_filter *filter);
/* NULL if they list the frames of an interpreter, and otherwise the cause and the remedy. */
const char *filter_why_no_capture(const struct bpf_filter *filter);
/* Gives the programs a PERF_COUNT_SW_BPF_OUTPUT event to write to. Sets errno. */
bool filter_set_output(struct bpf_filter *filter, int cpu, int output, int event);
/* For another object that includes sample_filter.bpf.h, before it is loaded. Sets errno. */
const struct filter_settings *filter_settings_of(const struct bpf_filter *filter);
bool filter_share_maps(const struct bpf_filter *filter, struct bpf_object *other);

/* From within a container, the programs cannot tell the PIDs of a container nested in it. */
bool filter_can_see(const struct bpf_filter *filter, pid_t pid);
bool filter_add(struct bpf_filter *filter, pid_t pid, struct error *error);
void filter_remove(struct bpf_filter *filter, pid_t pid);
/* NULL ends the capture of that process's frames. */
void filter_configure(const struct bpf_filter *filter, pid_t pid,
                      const struct capture_settings *settings);
