/* Reads the saved user registers and the kernel stack of a sleeping thread, and lets it sleep. */
#include "agent/broker/task_stack_abi.h"

#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

/* How much of `registers` this architecture has. */
const volatile __u32 registers_size;

/* The verifier knows these by position. */
struct task_iteration {
    struct {
        struct seq_file *output;
    } * meta;
    struct task_struct *task;
};

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, 1);
    __uint(key_size, sizeof(__u32));
    __uint(value_size, sizeof(struct task_stack_result));
} scratch SEC(".maps");

SEC("iter/task")
int read_task_stack(struct task_iteration *iteration)
{
    struct task_stack_result *result = bpf_map_lookup_elem(&scratch, &(__u32){0});
    struct task_struct *task = iteration->task;

    if (!result || !task)
        return 0;
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): that is how the helper is declared */
    bpf_probe_read_kernel(result->registers, registers_size, (void *)bpf_task_pt_regs(task));
    result->chain_size = bpf_get_task_stack(task, result->chain, sizeof(result->chain), 0);
    bpf_seq_write(iteration->meta->output, result, sizeof(*result));
    return 0;
}

const char licence[] SEC("license") = "Dual BSD/GPL";
