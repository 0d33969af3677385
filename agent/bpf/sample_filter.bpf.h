/*
 * What the BPF programs share: who is a target, and the way to write a sample.
 *
 * The agent lists the targets by PID, but learns of a new one only at its next drain. To bridge
 * that gap, a task also passes if a target forked it, or if its name looks like one that is asked
 * for. Tasks are known here by their addresses alone, so no task structure is read.
 */
#pragma once

#include "agent/bpf/payload.bpf.h"
#include "agent/bpf/sample_filter_abi.h"

const volatile struct filter_settings settings;

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, FILTER_TARGET_LIMIT);
    __uint(key_size, sizeof(__u32));
    __uint(value_size, 1);
} targets SEC(".maps");

/* By task: the settings_owner() of the one that made it. */
struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __uint(max_entries, 8192);
    __uint(key_size, sizeof(__u64));
    __uint(value_size, sizeof(__u32));
} forked SEC(".maps");

/* By PID. */
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, FILTER_RUNTIME_LIMIT);
    __uint(key_size, sizeof(__u32));
    __uint(value_size, sizeof(struct capture_settings));
} runtimes SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_PERF_EVENT_ARRAY);
    __uint(key_size, sizeof(__u32));
    __uint(value_size, sizeof(__u32));
} outputs SEC(".maps");

/* As the agent sees it; 0 for a task in another namespace. */
static __always_inline __u32 current_pid(void)
{
    struct bpf_pidns_info ids = {0};

    if (!settings.namespace_inode)
        return bpf_get_current_pid_tgid() >> 32;
    bpf_get_ns_current_pid_tgid(settings.namespace_device, settings.namespace_inode, &ids,
                                sizeof(ids));
    return ids.tgid;
}

/* The process whose row of `runtimes` applies. Until a child has its own, that is its parent. */
static __always_inline __u32 settings_owner(void)
{
    __u64 task = bpf_get_current_task();
    __u32 pid = current_pid();
    const __u32 *inherited =
        bpf_map_lookup_elem(&runtimes, &pid) ? 0 : bpf_map_lookup_elem(&forked, &task);

    return inherited && bpf_map_lookup_elem(&runtimes, inherited) ? *inherited : pid;
}

static __always_inline int has_wanted_name(void)
{
    __u64 name[2] = {0};

    if (!settings.name_count)
        return 0;
    bpf_get_current_comm(name, sizeof(name));
#pragma unroll
    for (unsigned i = 0; i < FILTER_NAME_LIMIT; i++) {
        const volatile struct filter_name *wanted = &settings.names[i];

        if (i < settings.name_count && (name[0] & wanted->mask[0]) == wanted->bytes[0] &&
            (name[1] & wanted->mask[1]) == wanted->bytes[1])
            return 1;
    }
    return 0;
}

static __always_inline int is_wanted(void)
{
    if (settings.wants_all)
        return bpf_get_current_pid_tgid() != 0; /* all but the idle task */

    __u64 task = bpf_get_current_task();
    __u32 pid = current_pid();

    if (bpf_map_lookup_elem(&targets, &pid) || bpf_map_lookup_elem(&forked, &task))
        return 1;
    return has_wanted_name();
}

/* The kernel's copy stops at the first page that it cannot read, so this one loses no byte. */
static __always_inline __u32 smallest_output(void)
{
    const char *stack = 0;
    char byte;

    if (!settings.stack_pointer_offset)
        return SHORT_OUTPUTS;

    const char *registers = (const char *)bpf_task_pt_regs(bpf_get_current_task_btf());

    if (bpf_probe_read_kernel(&stack, sizeof(stack), registers + settings.stack_pointer_offset))
        return SHORT_OUTPUTS;
#pragma unroll
    for (__u32 output = 0; output < SHORT_OUTPUTS; output++)
        if (bpf_probe_read_user(&byte, 1, stack + OUTPUT_COPY_SIZE(output)))
            return output;
    return SHORT_OUTPUTS;
}

/* The kernel adds the stack and the rest, as it does for any sample of the current task. */
static __always_inline long write_to(void *context, __u32 output, struct payload_builder payload)
{
    __u32 key = bpf_get_smp_processor_id() * OUTPUTS_PER_CPU + output;

    if (!payload.bytes || payload.size > PAYLOAD_SIZE_LIMIT)
        return -1;
    return bpf_perf_event_output(context, &outputs, key, payload.bytes, payload.size);
}

/* The kernel offers these helpers only to programs under a licence compatible with its own. */
const char licence[] SEC("license") = "Dual BSD/GPL";
