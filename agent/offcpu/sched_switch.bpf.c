/*
 * Times each wait of a target, and samples it as it ends. By then its length is known, and the
 * thread's user stack is still the one that it waited on. So a long wait is always reported, and
 * a short one with a chance in proportion to its length: the cost follows time, not switches.
 */
#include "agent/bpf/capture.bpf.h"

#define WINDOW 100000000
/* With so many samples on a CPU in one window, the period doubles. */
#define SAMPLES_PER_DOUBLING 32
#define MOST_DOUBLINGS 20

struct task_wait {
    __u64 began; /* 0 while the thread runs */
    __u64 woken; /* 0 if nothing has woken it: it was asleep till now, or never was */
};

struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __uint(max_entries, 65536);
    __uint(key_size, sizeof(__u64));
    __uint(value_size, sizeof(struct task_wait));
} waits SEC(".maps");

/* Waits that are shorter are sampled. It changes with the rate, so it is no constant. */
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, 1);
    __uint(key_size, sizeof(__u32));
    __uint(value_size, sizeof(__u64));
} wait_period SEC(".maps");

struct sampling_window {
    __u64 began, samples;
};

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, 1);
    __uint(key_size, sizeof(__u32));
    __uint(value_size, sizeof(struct sampling_window));
} windows SEC(".maps");

static __always_inline void begin_wait(__u64 task)
{
    struct task_wait fresh = {.began = bpf_ktime_get_ns()},
                     *wait = bpf_map_lookup_elem(&waits, &task);

    if (wait)
        *wait = fresh;
    else
        bpf_map_update_elem(&waits, &task, &fresh, BPF_ANY);
}

SEC("raw_tracepoint/sched_process_fork")
int on_fork(struct bpf_raw_tracepoint_args *context)
{
    __u64 child = context->args[1];

    if (is_wanted())
        begin_wait(child);
    else
        bpf_map_delete_elem(&waits, &child);
    return 0;
}

SEC("raw_tracepoint/sched_switch")
int on_leaving(__attribute__((unused)) void *context)
{
    if (is_wanted())
        begin_wait(bpf_get_current_task());
    return 0;
}

SEC("raw_tracepoint/sched_wakeup")
int on_wakeup(struct bpf_raw_tracepoint_args *context)
{
    __u64 task = context->args[0];
    struct task_wait *wait = bpf_map_lookup_elem(&waits, &task);

    if (wait && !wait->woken)
        wait->woken = bpf_ktime_get_ns();
    return 0;
}

static __always_inline void sample_wait(void *context, __u64 now, __u64 length, __u64 blocked,
                                        __u64 own_frames)
{
    struct sampling_window *window = bpf_map_lookup_elem(&windows, &(__u32){0});
    const __u64 *shortest = bpf_map_lookup_elem(&wait_period, &(__u32){0});

    if (!window || !shortest || !length)
        return;
    if (now - window->began > WINDOW)
        *window = (struct sampling_window){.began = now};

    __u64 doublings = window->samples / SAMPLES_PER_DOUBLING;
    __u64 period = *shortest << (doublings < MOST_DOUBLINGS ? doublings : MOST_DOUBLINGS);

    if (length < period) {
        /* One instant of the period stands for all of it. */
        __u64 instant = ((__u64)bpf_get_prandom_u32() << 32 | bpf_get_prandom_u32()) % period;

        if (instant >= length)
            return;
        blocked = instant < blocked ? period : 0;
        length = period;
    }
    window->samples++;

    struct payload_builder payload = payload_begin_with_capture();
    struct wait_section *section = payload_add(&payload, SECTION_WAIT, sizeof(*section));

    if (!section)
        return;
    *section = (struct wait_section){blocked, length - blocked};
    payload_add_number(&payload, SECTION_OWN_FRAMES, own_frames);
    write_sample(context, payload);
}

static __always_inline int end_wait(void *context, __u64 own_frames)
{
    __u64 task = bpf_get_current_task();
    struct task_wait *wait = bpf_map_lookup_elem(&waits, &task);

    if (wait ? !wait->began : !is_wanted())
        return 0;

    __u64 now = bpf_ktime_get_ns();

    if (wait) {
        __u64 began = wait->began, woken = wait->woken;

        wait->began = 0;
        sample_wait(context, now, now - began, woken > began && woken <= now ? woken - began : 0,
                    own_frames);
    } else {
        /* It has waited since before we looked. The agent knows since when that is. */
        bpf_map_update_elem(&waits, &task, &(struct task_wait){0}, BPF_ANY);
        sample_wait(context, now, now, now, own_frames);
    }
    return 0;
}

/* Linux 6.16 has a tracepoint for a thread that runs again. Before that it takes a kprobe. */
SEC("raw_tracepoint/sched_exit_tp")
int on_return(struct bpf_raw_tracepoint_args *context)
{
    return context->args[0] ? end_wait(context, 2) : 0; /* whether there was a switch at all */
}

SEC("kprobe")
int on_return_probe(void *context)
{
    return end_wait(context, 0);
}
