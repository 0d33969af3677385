#include "agent/kvm/domain_samples.h"

#include "agent/kvm/exit_reason.h"
#include "agent/symbols/guest_frames.h"
#include "agent/target/vmm.h"
#include "common/log.h"
#include "common/process/channel.h"
#include "common/text.h"
#include "proto/exit_names.h"
#include "proto/label_set.h"

#include <inttypes.h>

enum exit_sample_type {
    EXIT_COUNT = 1,
    EXIT_TIME,
};

static void note_vcpu(struct thread *thread)
{
    struct process_labels *labels = &thread->process->labels;

    if (!thread->is_vcpu && !labels->is_vmm)
        labels->next_reading = 0;
    thread->is_vcpu = true;
    vmm_expect_kvm();
}

/*
 * Before Linux 6.9, x86 gives the mode in which the vCPU was last preempted. So that decides only
 * where the address cannot: in the upper half of a 32-bit guest.
 */
static bool is_in_kernel(struct guest_tick tick)
{
    return tick.address > INT64_MAX ||
           (tick.is_said_in_kernel && tick.address > INT32_MAX && tick.address <= UINT32_MAX);
}

struct frame domain_tick_frame(struct module_cache *modules, struct thread *thread,
                               struct guest_tick tick, bool keeps_address)
{
    note_vcpu(thread);
    if (*thread->process->labels.protection)
        return frame_in_guest_place(modules, GUEST_HIDDEN);
    if (keeps_address && tick.address > INT64_MAX)
        return frame_in_guest(modules, tick.address);
    return frame_in_guest_place(modules, is_in_kernel(tick) ? GUEST_KERNEL : GUEST_USER);
}

void domain_describe_exits(Virtprof__Sampling *sampling)
{
    static Virtprof__SampleType count = VIRTPROF__SAMPLE_TYPE__INIT;
    static Virtprof__SampleType time = VIRTPROF__SAMPLE_TYPE__INIT;
    static Virtprof__SampleType *types[] = {[EXIT_COUNT - 1] = &count, [EXIT_TIME - 1] = &time};

    count.event = time.event = EXIT_EVENT;
    count.period = time.period = 1;
    count.unit = VIRTPROF__UNIT__UNIT_EVENTS;
    sampling->other_types = types;
    sampling->n_other_types = LENGTH(types);
}

/* A halt is where it is, if it has an address: that tells whether a symbol table fits. */
static struct frame exit_frame(struct module_cache *modules, const struct thread *thread,
                               const struct exit_key *key, enum exit_cause cause)
{
    if (cause != CAUSE_INSTRUCTION)
        return frame_in_guest_place(modules, cause == CAUSE_HALT ? GUEST_HALT : GUEST_INTERRUPTED);
    if (*thread->process->labels.protection)
        return frame_in_guest_place(modules, GUEST_HIDDEN);
    return key->is_overflow ? frame_in_guest_place(modules, GUEST_OVERFLOW)
                            : frame_in_guest(modules, key->address);
}

static void add_exits(struct batcher *batcher, struct module_cache *modules, struct sample sample,
                      const struct exit_key *key, struct exit_sum sum)
{
    struct exit_reason reason = exit_reason_of(key);
    struct frame frames[] = {exit_frame(modules, sample.thread, key, reason.cause),
                             frame_in_guest(modules, key->address)};
    AUTO(buffer) struct buffer attributes = {0};

    label_set_add(&attributes, ATTRIBUTE_REASON, reason.name);
    if (*reason.operand)
        label_set_add(&attributes, ATTRIBUTE_OPERAND, reason.operand);
    sample.attributes = buffer_text(&attributes);
    sample.stack = (struct stack){
        frames, reason.cause == CAUSE_HALT && key->address > INT64_MAX ? 2 : 1, true};
    sample.type = EXIT_COUNT;
    sample.weight = sum.count;
    batcher_add(batcher, &sample);
    sample.type = EXIT_TIME;
    sample.weight = sum.time;
    if (reason.cause != CAUSE_HALT) /* its time is that of polling */
        batcher_add(batcher, &sample);
}

void domain_add_exits(struct exit_tracer *tracer, struct process_table *processes,
                      struct batcher *batcher, int64_t time)
{
    AUTO(buffer) struct buffer drained = {0};
    uint64_t lost = exit_tracer_drain(tracer, &drained);
    struct cursor sums = cursor_over(drained.bytes, drained.size);
    struct exit_key key;
    struct exit_sum sum;

    while (MESSAGE_READ(&sums, &key) && MESSAGE_READ(&sums, &sum)) {
        struct sample sample = {.kind = VIRTPROF__KIND__KIND_OTHER, .time = time};

        if (key.is_tally || !sum.count ||
            !(sample.thread = process_table_thread(processes, (pid_t)key.pid, (pid_t)key.tid)))
            continue;
        note_vcpu(sample.thread);
        add_exits(batcher, processes->modules, sample, &key, sum);
    }
    if (lost)
        batcher_note(batcher, "%" PRIu64 " " EXITS_NOT_COUNTED ", as their table was full", lost);
}

/* It has been seen in guest mode, or is named as a VMM names those threads. */
static bool runs_vcpu(const struct thread *thread)
{
    return thread->is_vcpu || vmm_vcpu_number(thread->name) >= 0;
}

static void add_wait(struct thread *thread, struct batcher *batcher, struct frame frame,
                     int64_t time)
{
    struct task_schedule now;

    if (thread->ended || !runs_vcpu(thread) ||
        !task_read_schedule(thread->process->pid, thread->tid, &now))
        return;

    struct sample sample = {.kind = VIRTPROF__KIND__KIND_RUNNABLE,
                            .time = time,
                            .weight = now.delay - thread->account.vcpu_delay,
                            .thread = thread,
                            .stack = {&frame, 1, true}};

    if (thread->account.vcpu_delay && now.delay > thread->account.vcpu_delay)
        batcher_add(batcher, &sample);
    thread->account.vcpu_delay = MAX(now.delay, 1);
}

static void tell_what_is_hidden(struct process *process, struct batcher *batcher,
                                const char *why_unseen)
{
    AUTO_FREE char *domain = label_set_find(process->labels.set, LABEL_DOMAIN);
    AUTO_FREE char *text = NULL;

    if (why_unseen)
        text = text_format("the time that %s spends in its guest cannot be told apart: %s", domain,
                           why_unseen);
    else if (*process->labels.protection)
        text = text_format("%s runs under %s, which hides its addresses, its mode and the reasons "
                           "of most exits; only an agent in it can name its code",
                           domain, process->labels.protection);
    process->was_explained = true;
    if (!text)
        return;
    log_warning("%s", text);
    batcher_note(batcher, "%s", text);
}

void domains_poll(struct process_table *processes, struct batcher *batcher, struct domain_poll poll)
{
    MAP_EACH (entry, &processes->processes) {
        struct process *process = entry->value;
        bool has_vcpu = false;

        if (!process->labels.is_vmm || process->ended)
            continue;
        MAP_EACH (each, &process->threads) {
            struct thread *thread = each->value;

            has_vcpu |= runs_vcpu(thread);
            if (poll.adds_waits)
                add_wait(thread, batcher, frame_in_guest_place(processes->modules, GUEST_WAITING),
                         poll.time);
        }
        if (!process->was_explained && has_vcpu)
            tell_what_is_hidden(process, batcher, poll.why_unseen);
    }
}
