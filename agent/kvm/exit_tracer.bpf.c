/*
 * Sums VM exits by thread, reason and guest address. An exit lasts until its thread next enters the
 * guest, and only the time in which that has a CPU counts.
 */
#include "agent/bpf/sample_filter.bpf.h"

#define READ_BYTES bpf_probe_read_kernel
#include "agent/kvm/exit_record.h"

#define PAGE_BITS 12

const volatile struct exit_layout layout;
/* These come at any address, and would use up the sums. */
const volatile __u8 only_interrupts[ISA_ARM + 1][EXIT_REASON_LIMIT];

struct open_exit {
    struct exit_key key;
    __u64 time, since; /* `since` is 0 if there is none */
};

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, 1);
    __uint(key_size, sizeof(__u32));
    __uint(value_size, sizeof(struct open_exit));
} running SEC(".maps");

/* By task. */
struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __uint(max_entries, 8192);
    __uint(key_size, sizeof(__u64));
    __uint(value_size, sizeof(struct open_exit));
} switched_out SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, EXIT_SUM_LIMIT);
    __uint(key_size, sizeof(struct exit_key));
    __uint(value_size, sizeof(struct exit_sum));
} sums SEC(".maps");

__u64 exits_lost; /* as that was full */

static __always_inline struct open_exit *running_exit(void)
{
    return bpf_map_lookup_elem(&running, &(__u32){0});
}

static __always_inline __u32 current_tid(void)
{
    struct bpf_pidns_info ids = {0};

    if (!settings.namespace_inode)
        return bpf_get_current_pid_tgid();
    bpf_get_ns_current_pid_tgid(settings.namespace_device, settings.namespace_inode, &ids,
                                sizeof(ids));
    return ids.pid;
}

SEC("tracepoint/kvm/kvm_exit")
int on_exit(void *record)
{
    struct open_exit *open = running_exit();

    if (!open || !is_wanted())
        return 0;

    struct exit_key key = exit_record_read(record, &layout);
    __u64 isa = key.isa, reason = key.reason;

    __asm__ volatile("" : "+r"(isa), "+r"(reason)); /* so that the verifier sees them checked */
    if (isa <= ISA_ARM && reason < EXIT_REASON_LIMIT && only_interrupts[isa][reason])
        key.address = 0;
    open->key = key;
    open->key.pid = current_pid();
    open->key.tid = current_tid();
    open->time = 0;
    open->since = bpf_ktime_get_ns();
    return 0;
}

static __always_inline struct exit_sum *find_or_add(const struct exit_key *key)
{
    struct exit_sum *sum = bpf_map_lookup_elem(&sums, key);

    if (sum)
        return sum;
    bpf_map_update_elem(&sums, key, &(struct exit_sum){0}, BPF_NOEXIST);
    return bpf_map_lookup_elem(&sums, key);
}

/* A guest chooses its addresses, and must not take the room of the others. */
static __always_inline struct exit_sum *add_sum(struct exit_key *key)
{
    struct exit_sum *tally = find_or_add(&(struct exit_key){.tid = key->tid, .is_tally = 1});

    if (!tally || tally->count++ >= EXIT_SUMS_OF_A_VCPU) {
        key->address = 0;
        key->operand = key->operand_kind == OPERAND_IS_WFE ? key->operand : 0;
        key->is_overflow = 1;
    }
    return find_or_add(key);
}

/* A sum belongs to one thread, so nothing else adds to it meanwhile. */
SEC("tracepoint/kvm/kvm_entry")
int on_entry(__attribute__((unused)) void *record)
{
    struct open_exit *open = running_exit();

    if (!open || !open->since)
        return 0;

    __u64 time = open->time + bpf_ktime_get_ns() - open->since;
    struct exit_sum *sum = bpf_map_lookup_elem(&sums, &open->key) ?: add_sum(&open->key);

    open->since = 0;
    if (!sum) {
        __sync_fetch_and_add(&exits_lost, 1);
        return 0;
    }
    sum->count++;
    sum->time += time;
    return 0;
}

SEC("raw_tracepoint/sched_switch")
int on_switch(struct bpf_raw_tracepoint_args *context)
{
    __u64 previous = context->args[1], next = context->args[2];
    const struct open_exit *resumed = bpf_map_lookup_elem(&switched_out, &next);
    struct open_exit *open = running_exit();

    if (!open || (!open->since && !resumed))
        return 0;

    __u64 now = bpf_ktime_get_ns();
    struct open_exit left = *open;

    open->since = 0;
    if (resumed) {
        *open = *resumed;
        open->since = now;
        bpf_map_delete_elem(&switched_out, &next);
    }
    if (left.since) {
        left.time += now - left.since;
        bpf_map_update_elem(&switched_out, &previous, &left, BPF_ANY);
    }
    return 0;
}

static __always_inline int set_operand(enum exit_operand kind, __u64 operand)
{
    struct open_exit *open = running_exit();

    if (open && open->since && !open->key.operand_kind) {
        open->key.operand_kind = kind;
        open->key.operand = operand;
    }
    return 0;
}

SEC("tracepoint/kvm/kvm_msr")
int on_msr(void *record)
{
    return set_operand(record_read(record, &layout.is_msr_write) ? OPERAND_MSR_WRITE
                                                                 : OPERAND_MSR_READ,
                       record_read(record, &layout.msr));
}

SEC("tracepoint/kvm/kvm_pio")
int on_port(void *record)
{
    return set_operand(OPERAND_PORT, record_read(record, &layout.port));
}

SEC("tracepoint/kvm/kvm_mmio")
int on_mmio(void *record)
{
    return set_operand(OPERAND_MMIO, record_read(record, &layout.mmio) >> PAGE_BITS << PAGE_BITS);
}

SEC("tracepoint/kvm/kvm_wfx_arm64")
int on_wait(void *record)
{
    return set_operand(OPERAND_IS_WFE, record_read(record, &layout.is_wfe));
}
