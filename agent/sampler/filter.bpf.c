/*
 * Drops the ticks of processes that are no targets, before the kernel copies their stacks.
 *
 * The agent lists the targets by PID, but learns of a new one only at its next drain. To bridge
 * that gap, a task also passes if a target forked it, or if its name looks like one that is asked
 * for. Tasks are known here by their addresses alone, so no kernel structure is read.
 */
#include "agent/sampler/filter_settings.h"

#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

const volatile struct filter_settings settings;

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, FILTER_TARGET_LIMIT);
    __uint(key_size, sizeof(__u32));
    __uint(value_size, 1);
} targets SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __uint(max_entries, 8192);
    __uint(key_size, sizeof(__u64));
    __uint(value_size, 1);
} newborn SEC(".maps");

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
    __u64 task = bpf_get_current_task();
    __u32 pid = current_pid();

    if (bpf_map_lookup_elem(&targets, &pid) || bpf_map_lookup_elem(&newborn, &task))
        return 1;
    return has_wanted_name();
}

SEC("perf_event")
int filter_tick(__attribute__((unused)) void *context)
{
    return is_wanted();
}

/* Every task passes through here, so an address that is used again never keeps an old verdict. */
SEC("raw_tracepoint/sched_process_fork")
int follow_fork(struct bpf_raw_tracepoint_args *context)
{
    __u64 child = context->args[1];
    __u8 yes = 1;

    if (is_wanted())
        bpf_map_update_elem(&newborn, &child, &yes, BPF_ANY);
    else
        bpf_map_delete_elem(&newborn, &child);
    return 0;
}

/* The kernel offers bpf_get_current_task() only to programs under a licence compatible with its
 * own. */
const char licence[] SEC("license") = "Dual BSD/GPL";
