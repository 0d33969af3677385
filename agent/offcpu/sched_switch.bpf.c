/*
 * Times each wait of a target, and samples it as it ends. By then its length is known, and the
 * thread's user stack is still the one that it waited on. So a long wait is always reported, and
 * a short one with a chance in proportion to its length: the cost follows time, not switches.
 *
 * The waker's stack can be had only at the wake-up, so the chance is drawn there.
 */
#include "agent/bpf/capture.bpf.h"
#include "agent/bpf/stack_copy.bpf.h"

#define THREAD_NAME_SIZE 16
#define TRACEPOINT_FRAMES 2
#define WINDOW 100000000
/* With so many samples on a CPU in one window, the period doubles. */
#define SAMPLES_PER_DOUBLING 32
#define MOST_DOUBLINGS 20
#define WAKING_TIME 50000 /* from the waker's call until the thread is on a run queue */

struct task_wait {
    __u64 began; /* 0 while the thread runs */
    __u64 woken; /* 0 if nothing has woken it: it was asleep till now, or never was */
    /* One instant of the period stands for all of it, and a wait is sampled if it lasts till then.
     */
    __u64 period, instant;
    __u64 wake_up;         /* its id, if it was sampled */
    __u64 may_be_stranger; /* a target woke it, and it has not been seen to be one itself */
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
    __u64 is_writing; /* so a wake-up by an interrupt must leave the payload alone */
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

static __always_inline __u64 random_number(void)
{
    return (__u64)bpf_get_prandom_u32() << 32 | bpf_get_prandom_u32();
}

static __always_inline void draw_instant(struct task_wait *wait, struct sampling_window *window,
                                         __u64 now)
{
    const __u64 *shortest = bpf_map_lookup_elem(&wait_period, &(__u32){0});

    if (!shortest)
        return;
    if (now - window->began > WINDOW) {
        window->began = now;
        window->samples = 0;
    }

    __u64 doublings = window->samples / SAMPLES_PER_DOUBLING;

    wait->period = *shortest << (doublings < MOST_DOUBLINGS ? doublings : MOST_DOUBLINGS);
    wait->instant = random_number() % wait->period;
}

static __always_inline void sample_wake_up(void *context, __u64 id)
{
    int is_target = is_wanted();
    struct payload_builder payload = is_target ? payload_begin_with_capture(0) : payload_begin();
    char *name = payload_add(&payload, SECTION_NAME, THREAD_NAME_SIZE);

    if (!name)
        return;
    bpf_get_current_comm(name, THREAD_NAME_SIZE);
    payload_add_number(&payload, SECTION_WAKE_UP, id);
    payload_add_number(&payload, SECTION_OWN_FRAMES, TRACEPOINT_FRAMES);
    write_to(context, is_target ? smallest_output() : KERNEL_OUTPUT, payload);
}

/* Unlike sched_wakeup, this one always runs in the waker. */
SEC("raw_tracepoint/sched_waking")
int on_waking(struct bpf_raw_tracepoint_args *context)
{
    __u64 task = context->args[0];
    struct task_wait *wait = bpf_map_lookup_elem(&waits, &task);
    struct sampling_window *window = bpf_map_lookup_elem(&windows, &(__u32){0});

    if (!wait && is_wanted()) { /* it may have waited since before we looked */
        bpf_map_update_elem(&waits, &task, &(struct task_wait){.began = 1, .may_be_stranger = 1},
                            BPF_ANY);
        wait = bpf_map_lookup_elem(&waits, &task);
    }
    if (!wait || !window || !wait->began || wait->period)
        return 0;

    __u64 now = bpf_ktime_get_ns(), length = now - wait->began;

    draw_instant(wait, window, now);
    if (wait->instant >= length + (length < WAKING_TIME ? length : WAKING_TIME) ||
        window->is_writing)
        return 0;
    wait->wake_up = random_number();
    sample_wake_up(context, wait->wake_up);
    return 0;
}

static __always_inline void sample_wait(void *context, struct task_wait *wait, __u64 now,
                                        __u64 own_frames)
{
    struct sampling_window *window = bpf_map_lookup_elem(&windows, &(__u32){0});
    __u64 length = now - wait->began;
    __u64 blocked = wait->woken > wait->began && wait->woken <= now ? wait->woken - wait->began : 0;

    if (!window)
        return;
    if (!wait->period)
        draw_instant(wait, window, now);
    if (wait->instant >= length)
        return;
    if (length < wait->period) {
        blocked = wait->instant < blocked ? wait->period : 0;
        length = wait->period;
    }
    window->samples++;
    window->is_writing = 1;

    struct payload_builder payload = payload_begin_with_capture(0);
    struct wait_section *section = payload_add(&payload, SECTION_WAIT, sizeof(*section));

    if (section) {
        *section = (struct wait_section){blocked, length - blocked};
        payload_add_number(&payload, SECTION_WAKE_UP, wait->wake_up);
        payload_add_number(&payload, SECTION_OWN_FRAMES, own_frames);
        write_sample(context, payload);
    }
    window->is_writing = 0;
}

static __always_inline int end_wait(void *context, __u64 own_frames)
{
    __u64 task = bpf_get_current_task();
    struct task_wait *wait = bpf_map_lookup_elem(&waits, &task);

    if (wait ? !wait->began : !is_wanted())
        return 0;

    __u64 now = bpf_ktime_get_ns();
    /* With no entry, it has waited since before we looked. The agent knows since when that is. */
    struct task_wait ended = {.woken = now};

    if (wait) {
        ended = *wait;
        wait->began = 0;
    } else {
        bpf_map_update_elem(&waits, &task, &(struct task_wait){0}, BPF_ANY);
    }
    if (!ended.may_be_stranger || is_wanted())
        sample_wait(context, &ended, now, own_frames);
    return 0;
}

/* Linux 6.16 has a tracepoint for a thread that runs again. Before that it takes a kprobe. */
SEC("raw_tracepoint/sched_exit_tp")
int on_return(struct bpf_raw_tracepoint_args *context)
{
    return context->args[0] ? end_wait(context, TRACEPOINT_FRAMES) : 0; /* was there a switch? */
}

SEC("kprobe")
int on_return_probe(void *context)
{
    return end_wait(context, 0);
}
