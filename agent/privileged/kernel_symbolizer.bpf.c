/*
 * Asks the kernel for the name of one address. It is never attached: the agent runs it directly.
 * It uses none of the kernel's types, so that loading it needs none of the kernel's BTF.
 */
#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

char LICENSE[] SEC("license") = "Dual MIT/GPL"; /* the kernel's condition for bpf_snprintf() */

char answer[1024];

SEC("raw_tp")
int name_address(struct bpf_raw_tracepoint_args *context)
{
    static const char format[] = "%pS";
    __u64 address = context->args[0];

    return bpf_snprintf(answer, sizeof(answer), format, &address, sizeof(address));
}
