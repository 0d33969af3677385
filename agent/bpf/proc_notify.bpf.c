/* The kernel wakes a ring's reader only if it has read all else, so a storm of execs wakes it once.
 */
#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 4096);
} wakeups SEC(".maps");

static __always_inline int wake_agent(void)
{
    bpf_ringbuf_output(&wakeups, &(__u8){0}, 1, 0);
    return 0;
}

SEC("raw_tracepoint/sched_process_exec")
int on_exec(__attribute__((unused)) void *context)
{
    return wake_agent();
}

SEC("raw_tracepoint/task_rename")
int on_rename(__attribute__((unused)) void *context)
{
    return wake_agent();
}

SEC("raw_tracepoint/sched_process_exit")
int on_exit(__attribute__((unused)) void *context)
{
    return wake_agent();
}

__u32 has_seen_move;

SEC("raw_tracepoint/cgroup_attach_task")
int on_move(__attribute__((unused)) void *context)
{
    has_seen_move = 1;
    return 0;
}
