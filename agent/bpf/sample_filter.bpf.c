/*
 * Sees every tick before the kernel copies a stack for it. Drops those of processes that are no
 * targets, and marks those that came late: they fell due while the vCPU stood still.
 */
#include "agent/bpf/capture.bpf.h"
#include "agent/bpf/stack_copy.bpf.h"

#include <linux/bpf_perf_event.h>

/* Interrupts alone delay a tick by up to 240 us, in a process that unmaps much memory. */
#define LOWEST_THRESHOLD 250000
#define THRESHOLD_IN_MEDIANS 5
/* A tick that is later than this says nothing of how late they ordinarily are. */
#define ORDINARY_LIMIT 1000000

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, 1);
    __uint(key_size, sizeof(__u32));
    __uint(value_size, sizeof(__u64));
} median_lateness SEC(".maps");

/* For the broker, by PID: when a process last started a program under a name that is asked for. */
struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __uint(max_entries, 4096);
    __uint(key_size, sizeof(__u32));
    __uint(value_size, sizeof(__u64));
} named_at_exec SEC(".maps");

/* What the context really points at: struct bpf_perf_event_data_kern, unchanged since Linux 4.9. */
struct kernel_context {
    const void *registers, *data, *event;
};

/* The timer has not been moved on yet, so this counts from the first tick that was missed. */
static __always_inline __u64 lateness(const struct kernel_context *context)
{
    const char *event = 0;
    __u64 due = 0, now = bpf_ktime_get_ns();

    bpf_probe_read_kernel(&event, sizeof(event), &context->event);
    bpf_probe_read_kernel(&due, sizeof(due), event + settings.due_offset);
    return due && due < now ? now - due : 0;
}

/* The lateness of a tick that is later than this machine's ticks ordinarily are, or else 0. */
static __always_inline __u64 unusual_lateness(void *context)
{
    __u64 *median = bpf_map_lookup_elem(&median_lateness, &(__u32){0});

    if (!settings.due_offset || !median)
        return 0;

    __u64 late = lateness(context);

    /* Stepping towards each value, it settles where as many are above as below. */
    if (late > *median && late < ORDINARY_LIMIT)
        *median += *median / 16 + 1000;
    else if (late < *median)
        *median -= *median < 2000 ? *median : *median / 16 + 1000;
    return late > LOWEST_THRESHOLD && late > THRESHOLD_IN_MEDIANS * *median ? late : 0;
}

static __always_inline void write_with_number(void *context, enum section_tag tag, __u64 number)
{
    struct payload_builder payload = payload_begin_with_capture(opcode_register_of(context));

    payload_add_number(&payload, tag, number);
    write_sample(context, payload);
}

SEC("perf_event")
int filter_event(struct bpf_perf_event_data *context)
{
    if (is_wanted())
        write_with_number(context, SECTION_PERIOD, context->sample_period);
    return 0;
}

/* A precise event's registers are older than the kernel's stack. Only its driver has newer ones. */
SEC("perf_event")
int filter_precise_event(__attribute__((unused)) void *context)
{
    return is_wanted();
}

SEC("perf_event")
int filter_tick(void *context)
{
    __u64 late = unusual_lateness(context);

    if (is_wanted())
        write_with_number(context, SECTION_LATENESS, late);
    return 0;
}

/* For the timer that runs beside a PMU, whose own samples are the used time. */
SEC("perf_event")
int filter_late_tick(void *context)
{
    __u64 late = unusual_lateness(context);

    if (late && is_wanted())
        write_with_number(context, SECTION_LATENESS, late);
    return 0;
}

/* Every task passes through here, so an address that is used again never keeps an old verdict. */
SEC("raw_tracepoint/sched_process_fork")
int follow_fork(struct bpf_raw_tracepoint_args *context)
{
    __u64 child = context->args[1];
    __u32 owner = settings_owner();

    if (settings.wants_all ? bpf_map_lookup_elem(&runtimes, &owner) != 0 : is_wanted())
        bpf_map_update_elem(&forked, &child, &owner, BPF_ANY);
    else
        bpf_map_delete_elem(&forked, &child);
    return 0;
}

SEC("raw_tracepoint/sched_process_exec")
int note_exec(__attribute__((unused)) void *context)
{
    __u64 now = bpf_ktime_get_ns();
    __u32 pid = current_pid();

    if (has_wanted_name())
        bpf_map_update_elem(&named_at_exec, &pid, &now, BPF_ANY);
    return 0;
}
