/*
 * Samples tracepoints, and the events that a run has beside its main one. The cookie that a program
 * was attached with is its event's place in the run's list.
 *
 * A thread's occurrences of a tracepoint are cut into blocks, and one of each block, chosen at
 * random, is sampled with the weight of all. So no stack is favoured, and a total is off by less
 * than the last block. A block is one occurrence until they come too fast.
 */
#include "agent/bpf/capture.bpf.h"
#include "agent/bpf/event_filter_abi.h"
#include "agent/bpf/stack_copy.bpf.h"

#include <linux/bpf_perf_event.h>

/* Samples beyond the rate, before thinning starts. Each further quarter doubles the blocks. */
#define THREAD_BURST 1024
#define CPU_BURST (4 * THREAD_BURST)
#define THREADS_IN_A_CPUS_RATE 8
#define MOST_DOUBLINGS 24
/* Others' storms make a block no longer than this part of what came before it. */
#define FEWEST_BLOCKS 16
/* A storm's last block is given up once it is so many times longer than is called for. */
#define STALE_BLOCK 16

/* With 0, the kernel would hide the occurrence from every other user of the tracepoint. */
#define LET_OTHERS_SEE 1

struct thinning_rate rate;
/* By the system call's number: the place of its event plus 1, or 0. */
const volatile __u16 syscall_events[SYSCALL_EDGES][SYSCALL_LIMIT];

struct series_key {
    __u64 task;
    __u32 tid, event;
};

struct series {
    __u64 count;
    __u64 block_size, block_end, chosen;
    __u64 unsent; /* the weight of samples that could not be written, for the next to carry */
    __u64 bucket;
};

struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __uint(max_entries, 32768);
    __uint(key_size, sizeof(struct series_key));
    __uint(value_size, sizeof(struct series));
} all_series SEC(".maps");

struct cpu_state {
    __u64 bucket;
    __u64 is_writing; /* from Linux 7.2, a system call's own tracepoint can be preempted */
};

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, 1);
    __uint(key_size, sizeof(__u32));
    __uint(value_size, sizeof(struct cpu_state));
} cpu_states SEC(".maps");

/* A leaky bucket is the time at which it will be empty. Each sample adds an interval to that. */
static __always_inline void bucket_fill(__u64 *bucket, __u64 now, __u64 interval)
{
    *bucket = (*bucket > now ? *bucket : now) + interval;
}

static __always_inline __u64 bucket_block_size(__u64 bucket, __u64 now, __u64 interval, __u64 burst)
{
    __u64 level = bucket > now ? (bucket - now) / interval : 0;
    __u64 doublings = level < burst ? 0 : 1 + (level - burst) / (burst / 4);

    return 1ULL << (doublings < MOST_DOUBLINGS ? doublings : MOST_DOUBLINGS);
}

static __always_inline void advance_block(struct series *series, __u64 *cpu_bucket)
{
    __u64 now = bpf_ktime_get_ns();
    __u64 interval = rate.interval, cpu_interval = interval / THREADS_IN_A_CPUS_RATE;
    __u64 size = bucket_block_size(series->bucket, now, interval, THREAD_BURST);
    __u64 for_cpu = bucket_block_size(*cpu_bucket, now, cpu_interval, CPU_BURST);

    if (for_cpu > series->count / FEWEST_BLOCKS)
        for_cpu = series->count / FEWEST_BLOCKS;
    size = rate.period ?: size > for_cpu ? size : for_cpu;
    if (series->count < series->block_end && size * STALE_BLOCK > series->block_size)
        return;
    /* Not at the sample, or where that fell would bear on when the block ends. */
    bucket_fill(&series->bucket, now, interval);
    bucket_fill(cpu_bucket, now, cpu_interval);
    series->block_size = size;
    series->block_end = series->count + size;
    series->chosen = series->count + bpf_get_prandom_u32() % size;
}

static __always_inline long write_event(void *context, struct event_section event)
{
    volatile struct cpu_state *cpu = bpf_map_lookup_elem(&cpu_states, &(__u32){0});
    long status = -1;

    if (!cpu || cpu->is_writing)
        return status;
    cpu->is_writing = 1;

    struct payload_builder payload = payload_begin_with_capture(0);
    struct event_section *section = payload_add(&payload, SECTION_EVENT, sizeof(*section));

    if (section) {
        *section = event;
        status = write_sample(context, payload);
    }
    cpu->is_writing = 0;
    return status;
}

static __always_inline int take_occurrence(void *context, __u32 event)
{
    struct series_key key = {bpf_get_current_task(), bpf_get_current_pid_tgid(), event};
    /* Interrupts come also while a CPU idles, and most I/O ends in one. */
    int is_idle = !key.tid && settings.wants_all && !settings.namespace_inode;

    if (!is_idle && !is_wanted())
        return LET_OTHERS_SEE;

    struct cpu_state *cpu = bpf_map_lookup_elem(&cpu_states, &(__u32){0});
    struct series *series = bpf_map_lookup_elem(&all_series, &key);

    if (!series) {
        bpf_map_update_elem(&all_series, &key, &(struct series){0}, BPF_ANY);
        series = bpf_map_lookup_elem(&all_series, &key);
    }
    if (!series || !cpu)
        return LET_OTHERS_SEE;
    advance_block(series, &cpu->bucket);
    if (series->count++ != series->chosen)
        return LET_OTHERS_SEE;
    series->unsent += series->block_size;
    if (write_event(context, (struct event_section){series->unsent, event, is_idle}) == 0)
        series->unsent = 0;
    return LET_OTHERS_SEE;
}

SEC("tracepoint")
int on_tracepoint(void *context)
{
    return take_occurrence(context, bpf_get_attach_cookie(context));
}

/* How the records of both of raw_syscalls begin. */
struct syscall_record {
    __u64 common_fields, number;
};

/* Its cookie is an enum syscall_edge. */
SEC("tracepoint")
int on_syscall(struct syscall_record *context)
{
    __u64 edge = bpf_get_attach_cookie(context), number = context->number;
    __u32 event = edge < SYSCALL_EDGES && number < SYSCALL_LIMIT ? syscall_events[edge][number] : 0;

    return event ? take_occurrence(context, event - 1) : LET_OTHERS_SEE;
}

/* For a software event with the period 1. The kernel's period would follow other processes too. */
SEC("perf_event")
int on_occurrence(void *context)
{
    take_occurrence(context, bpf_get_attach_cookie(context));
    return 0;
}

/* For a counter or a clock. */
SEC("perf_event")
int on_overflow(struct bpf_perf_event_data *context)
{
    if (is_wanted())
        write_event(context, (struct event_section){context->sample_period ?: 1,
                                                    bpf_get_attach_cookie(context), 0});
    return 0;
}
