#include "host/virt/steal_account.h"

#include "common/text.h"
#include "proto/segment.h"

#define CANDIDATE_LIMIT 64
#define LEAST_RIVAL_SHARE 0.05 /* of the delay, to be kept */

static bool is_vcpu_of(const struct turn *turn, const struct activity_process *qemu)
{
    return turn->is_vcpu && turn->process == qemu;
}

static int compare_taken(const void *one, const void *other)
{
    return COMPARE(((const struct account_rival *)other)->taken,
                   ((const struct account_rival *)one)->taken);
}

static void keep_largest(struct account *account, size_t limit, uint64_t least)
{
    ARRAY_SORT(&account->rivals, compare_taken);
    for (; account->rivals.count; account->rivals.count--) {
        struct account_rival *last = &account->rivals.items[account->rivals.count - 1];

        if (account->rivals.count <= limit && last->taken >= least)
            break;
        free(last->name);
    }
}

static struct account_rival *rival_named(struct account *account, const char *name, bool is_domain)
{
    ARRAY_EACH (rival, &account->rivals)
        if (rival->is_domain == is_domain && text_equal(rival->name, name))
            return rival;
    if (account->rivals.count == CANDIDATE_LIMIT)
        keep_largest(account, CANDIDATE_LIMIT / 2, 0);
    ARRAY_PUSH(&account->rivals,
               (struct account_rival){.name = text_copy(name), .is_domain = is_domain});
    return &account->rivals.items[account->rivals.count - 1];
}

static void add_cpu(struct account_rival *rival, uint32_t cpu)
{
    size_t at = 0;

    while (at < rival->cpu_count && rival->cpus[at] < cpu)
        at++;
    if (rival->cpu_count == RIVAL_CPU_LIMIT || (at < rival->cpu_count && rival->cpus[at] == cpu))
        return;
    for (size_t i = rival->cpu_count++; i > at; i--)
        rival->cpus[i] = rival->cpus[i - 1];
    rival->cpus[at] = cpu;
}

static void charge(struct account *account, const struct turn *victim, const struct turn *culprit,
                   uint64_t taken)
{
    const struct activity_process *process = culprit->process;
    AUTO_FREE char *itself =
        process == victim->process ? text_format("another thread of %s", process->domain) : NULL;
    const char *name = process->domain ? process->domain : process->name;
    struct account_rival *rival = rival_named(account, itself ? itself : name, process->domain);

    rival->taken += taken;
    add_cpu(rival, culprit->cpu);
}

/*
 * A wait is shared among those who ran on that CPU, by how much they ran. None is charged more than
 * it ran: the rest was taken by processes that have ended, or on a CPU where no look found them.
 */
static void share_out(struct account *account, const turn_list *turns, const struct turn *victim,
                      double delay)
{
    const struct turn *first = victim, *end = victim;
    uint64_t others = 0;

    while (first > turns->items && first[-1].cpu == victim->cpu)
        first--;
    while (end < turns->items + turns->count && end->cpu == victim->cpu)
        end++;
    for (const struct turn *turn = first; turn < end; turn++)
        others += turn == victim ? 0 : turn->run;

    double share = others ? MIN(delay / (double)others, 1) : 0;

    for (const struct turn *turn = first; turn < end; turn++) {
        uint64_t taken = (uint64_t)((double)turn->run * share);

        if (turn != victim && taken)
            charge(account, victim, turn, taken);
    }
}

uint64_t turns_delay(const turn_list *turns, const struct activity_process *qemu)
{
    uint64_t delay = 0;

    ARRAY_EACH (turn, turns)
        delay += is_vcpu_of(turn, qemu) ? turn->delay : 0;
    return delay;
}

void account_add_turns(struct account *account, const turn_list *turns,
                       const struct activity_process *qemu, uint64_t throttled)
{
    uint64_t delay = turns_delay(turns, qemu);

    throttled = MIN(throttled, delay);
    account->delay += delay;
    account->throttled += throttled;
    ARRAY_EACH (turn, turns) {
        if (!is_vcpu_of(turn, qemu))
            continue;
        account->run += turn->run;
        if (turn->delay)
            share_out(account, turns, turn,
                      (double)turn->delay * (double)(delay - throttled) / (double)delay);
    }
}

void account_settle(struct account *account)
{
    keep_largest(account, RIVAL_LIMIT, (uint64_t)((double)account->delay * LEAST_RIVAL_SHARE));
}

void account_release(struct account *account)
{
    keep_largest(account, 0, 0);
    ARRAY_RELEASE(&account->rivals);
    *account = (struct account){0};
}

void account_to_batch(struct account *account, char *domain, uint64_t number,
                      struct account_batch *out)
{
    *out = (struct account_batch){
        .batch = VIRTPROF__BATCH__INIT,
        .machine = VIRTPROF__MACHINE__INIT,
        .sampling = VIRTPROF__SAMPLING__INIT,
        .clocks = VIRTPROF__HOST_CLOCKS__INIT,
    };
    for (size_t i = 0; i < account->rivals.count; i++) {
        struct account_rival *rival = &account->rivals.items[i];
        Virtprof__Rival *sent = out->rival_list[i] = &out->rivals[i];

        virtprof__rival__init(sent);
        sent->name = rival->name;
        sent->is_domain = rival->is_domain;
        sent->run_ns = rival->taken;
        sent->cpus = rival->cpus;
        sent->n_cpus = rival->cpu_count;
    }
    out->clocks.run_ns = account->run;
    out->clocks.delay_ns = account->delay;
    out->clocks.throttled_ns = account->throttled;
    out->clocks.rivals = out->rival_list;
    out->clocks.n_rivals = account->rivals.count;
    out->machine.hostname = domain;
    out->machine.cpu_count = account->vcpu_count;
    out->sampling.sampler = HOST_SAMPLER;
    out->sampling.period = 1;

    out->batch.number = out->batch.segment_start = number;
    out->batch.machine = &out->machine;
    out->batch.sampling = &out->sampling;
    out->batch.start_wall_ns = account->start;
    out->batch.duration_ns = account->duration;
    out->batch.host_clocks = account->duration ? &out->clocks : NULL;
}
