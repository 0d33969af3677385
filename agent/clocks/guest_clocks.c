#include "agent/clocks/guest_clocks.h"

#include "agent/clocks/cpu_clocks.h"
#include "agent/clocks/throttling.h"
#include "proto/segment.h"

struct guest_clocks {
    struct process_table *processes;
    struct cgroup_throttling *quotas;
    uint64_t throttled_ahead; /* in the last reading, beyond the threads' delay */
    cpu_table cpus;           /* by number; zeros for one that is offline */
    cpu_table cpus_at_end;    /* of this batch, once that has come */
    Virtprof__GuestClocks message;
    ARRAY(uint64_t) busy, steal;
};

static uint64_t increase(uint64_t before, uint64_t after)
{
    return after > before ? after - before : 0;
}

void guest_clocks_end_batch(struct guest_clocks *clocks)
{
    if (!clocks->cpus_at_end.count)
        cpu_clocks_read(&clocks->cpus_at_end);
}

static void advance_cpus(struct guest_clocks *clocks)
{
    guest_clocks_end_batch(clocks);

    cpu_table now = clocks->cpus_at_end;

    clocks->cpus_at_end = (cpu_table){0};
    clocks->busy.count = clocks->steal.count = 0;
    for (size_t cpu = 0; cpu < now.count; cpu++) {
        bool was_online = cpu < clocks->cpus.count && clocks->cpus.items[cpu].busy;
        struct cpu_times before = was_online ? clocks->cpus.items[cpu] : now.items[cpu];

        ARRAY_PUSH(&clocks->busy, increase(before.busy, now.items[cpu].busy));
        ARRAY_PUSH(&clocks->steal, increase(before.steal, now.items[cpu].steal));
    }
    ARRAY_RELEASE(&clocks->cpus);
    clocks->cpus = now;
}

/* Once it is under way a process seldom changes its cgroup, and asking costs twice its clock. */
static bool is_cgroup_due(uint64_t readings)
{
    return readings < 3 || readings % 6 == 0;
}

/*
 * Only threads that were sampled are read, which keeps the cost in step with the samples. The
 * clock of any other will have kept what it waited, for when its turn comes.
 */
static uint64_t advance_threads(struct guest_clocks *clocks)
{
    pid_t asked = 0;
    uint64_t delay = 0;

    THREAD_EACH (thread, clocks->processes) {
        struct thread_account *account = &thread->account;
        struct task_schedule now;

        if (thread->ended || (account->knows_delay && !account->was_sampled))
            continue;
        if (thread->process->pid != asked && is_cgroup_due(account->readings)) {
            asked = thread->process->pid;
            cgroup_throttling_add_process(clocks->quotas, asked);
        }
        if (task_read_schedule(thread->process->pid, thread->tid, &now)) {
            delay += account->knows_delay ? increase(account->delay, now.delay) : 0;
            account->delay = now.delay;
            clocks->message.knows_waiting |= now.timeslices != 0;
        }
        account->readings++;
        account->knows_delay = true;
        account->was_sampled = false;
    }
    return delay;
}

Virtprof__GuestClocks *guest_clocks_read(struct guest_clocks *clocks, bool has_steal_clock)
{
    Virtprof__GuestClocks *message = &clocks->message;

    advance_cpus(clocks); /* first, since reading many threads takes long */

    uint64_t delay = advance_threads(clocks);

    message->throttled_ns = cgroup_throttling_advance(clocks->quotas);
    /*
     * The scheduler counts a thread that a quota holds back as waiting for a CPU. It does so only
     * when the thread runs again, which may be a reading after the cgroup has counted it.
     */
    delay = increase(clocks->throttled_ahead, delay);
    message->waiting_ns = increase(message->throttled_ns, delay);
    clocks->throttled_ahead = increase(delay, message->throttled_ns);
    if (!has_steal_clock)
        clocks->steal.count = 0;
    SET_REPEATED(message, busy_ns, &clocks->busy);
    SET_REPEATED(message, steal_ns, &clocks->steal);
    return message;
}

struct guest_clocks *guest_clocks_new(struct process_table *processes)
{
    struct guest_clocks *clocks = NEW(struct guest_clocks);

    clocks->processes = processes;
    clocks->quotas = cgroup_throttling_new();
    virtprof__guest_clocks__init(&clocks->message);
    guest_clocks_read(clocks, false);
    return clocks;
}

void guest_clocks_free(struct guest_clocks *clocks)
{
    if (!clocks)
        return;
    cgroup_throttling_free(clocks->quotas);
    ARRAY_RELEASE(&clocks->cpus);
    ARRAY_RELEASE(&clocks->cpus_at_end);
    ARRAY_RELEASE(&clocks->busy);
    ARRAY_RELEASE(&clocks->steal);
    free(clocks);
}
