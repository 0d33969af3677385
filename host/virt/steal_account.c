#include "host/virt/steal_account.h"

#include "common/text.h"
#include "proto/batch_writer.h"

#define CANDIDATE_LIMIT 64
#define LEAST_NEIGHBOUR_SHARE 0.05 /* of the delay, to be kept */

static bool is_vcpu_of(const struct slice *slice, const struct host_process *qemu)
{
    return slice->is_vcpu && slice->process == qemu;
}

static int compare_taken(const void *one, const void *other)
{
    return COMPARE(((const struct account_neighbour *)other)->taken,
                   ((const struct account_neighbour *)one)->taken);
}

static void keep_largest(struct steal_account *account, size_t limit, uint64_t least)
{
    ARRAY_SORT(&account->neighbours, compare_taken);
    for (; account->neighbours.count; account->neighbours.count--) {
        struct account_neighbour *last = &account->neighbours.items[account->neighbours.count - 1];

        if (account->neighbours.count <= limit && last->taken >= least)
            break;
        free(last->name);
    }
}

static struct account_neighbour *neighbour_named(struct steal_account *account, const char *name,
                                                 bool is_domain)
{
    ARRAY_EACH (neighbour, &account->neighbours)
        if (neighbour->is_domain == is_domain && text_equal(neighbour->name, name))
            return neighbour;
    if (account->neighbours.count == CANDIDATE_LIMIT)
        keep_largest(account, CANDIDATE_LIMIT / 2, 0);
    ARRAY_PUSH(&account->neighbours,
               (struct account_neighbour){.name = text_copy(name), .is_domain = is_domain});
    return &account->neighbours.items[account->neighbours.count - 1];
}

static void add_cpu(struct account_neighbour *neighbour, uint32_t cpu)
{
    size_t at = 0;

    while (at < neighbour->cpu_count && neighbour->cpus[at] < cpu)
        at++;
    if (neighbour->cpu_count == NEIGHBOUR_CPU_LIMIT ||
        (at < neighbour->cpu_count && neighbour->cpus[at] == cpu))
        return;
    for (size_t i = neighbour->cpu_count++; i > at; i--)
        neighbour->cpus[i] = neighbour->cpus[i - 1];
    neighbour->cpus[at] = cpu;
}

static void charge(struct steal_account *account, const struct slice *victim,
                   const struct slice *cause, uint64_t taken)
{
    const struct host_process *process = cause->process;
    AUTO_FREE char *itself =
        process == victim->process ||
                (process->employer && process->employer == victim->process->pid)
            ? text_format("another thread of %s", process->domain)
            : NULL;
    const char *name = process->domain ? process->domain : process->name;
    struct account_neighbour *neighbour =
        neighbour_named(account, itself ? itself : name, process->domain);

    neighbour->taken += taken;
    add_cpu(neighbour, cause->cpu);
}

/*
 * A wait is shared among those who ran on that CPU, by how much they ran. None is charged more than
 * it ran: the rest was taken by processes that have ended, or on a CPU where no poll found them.
 */
static void share_out(struct steal_account *account, const slice_list *slices,
                      const struct slice *victim, double delay)
{
    const struct slice *first = victim, *end = victim;
    uint64_t others = 0;

    while (first > slices->items && first[-1].cpu == victim->cpu)
        first--;
    while (end < slices->items + slices->count && end->cpu == victim->cpu)
        end++;
    for (const struct slice *slice = first; slice < end; slice++)
        others += slice == victim ? 0 : slice->run;

    double share = others ? MIN(delay / (double)others, 1) : 0;

    for (const struct slice *slice = first; slice < end; slice++) {
        uint64_t taken = (uint64_t)((double)slice->run * share);

        if (slice != victim && taken)
            charge(account, victim, slice, taken);
    }
}

uint64_t slices_delay(const slice_list *slices, const struct host_process *qemu)
{
    uint64_t delay = 0;

    ARRAY_EACH (slice, slices)
        delay += is_vcpu_of(slice, qemu) ? slice->delay : 0;
    return delay;
}

void account_add_slices(struct steal_account *account, const slice_list *slices,
                        const struct host_process *qemu, uint64_t throttled)
{
    uint64_t delay = slices_delay(slices, qemu);

    throttled = MIN(throttled, delay);
    account->delay += delay;
    account->throttled += throttled;
    ARRAY_EACH (slice, slices) {
        if (!is_vcpu_of(slice, qemu))
            continue;
        account->run += slice->run;
        if (slice->delay)
            share_out(account, slices, slice,
                      (double)slice->delay * (double)(delay - throttled) / (double)delay);
    }
}

void account_settle(struct steal_account *account)
{
    keep_largest(account, NEIGHBOUR_LIMIT,
                 (uint64_t)((double)account->delay * LEAST_NEIGHBOUR_SHARE));
}

void account_release(struct steal_account *account)
{
    keep_largest(account, 0, 0);
    ARRAY_RELEASE(&account->neighbours);
    *account = (struct steal_account){0};
}

static Virtprof__Label label_of(char *key, const char *value)
{
    Virtprof__Label label = VIRTPROF__LABEL__INIT;

    label.key = key;
    label.value = (char *)value;
    return label;
}

void account_write_batch(struct steal_account *account, char *domain,
                         const struct openstack_instance *openstack, uint64_t number,
                         batch_taker *take, void *context)
{
    Virtprof__Machine machine = VIRTPROF__MACHINE__INIT;
    Virtprof__Sampling sampling = VIRTPROF__SAMPLING__INIT;
    Virtprof__HostClocks clocks = VIRTPROF__HOST_CLOCKS__INIT;
    Virtprof__Neighbour neighbours[NEIGHBOUR_LIMIT], *list[NEIGHBOUR_LIMIT];
    Virtprof__Label labels[] = {label_of("instance", openstack->name),
                                label_of("project", openstack->project),
                                label_of("flavor", openstack->flavor)};
    Virtprof__Label *label_list[LENGTH(labels)];

    ARRAY_EACH (neighbour, &account->neighbours) {
        Virtprof__Neighbour *sent = list[clocks.n_neighbours] = &neighbours[clocks.n_neighbours];

        virtprof__neighbour__init(sent);
        sent->name = neighbour->name;
        sent->is_domain = neighbour->is_domain;
        sent->run_ns = neighbour->taken;
        sent->cpus = neighbour->cpus;
        sent->n_cpus = neighbour->cpu_count;
        clocks.n_neighbours++;
    }
    clocks.neighbours = list;
    clocks.run_ns = account->run;
    clocks.delay_ns = account->delay;
    clocks.throttled_ns = account->throttled;
    TABLE_EACH (label, labels)
        if (*label->value)
            label_list[machine.n_labels++] = label;
    machine.labels = label_list;
    machine.hostname = domain;
    machine.cpu_count = account->vcpu_count;
    sampling.sampler = HOST_SAMPLER;
    sampling.period = 1;

    AUTO(batch_writer) struct batch_writer *writer = batch_writer_new(&machine, number);
    Virtprof__Batch *batch =
        batch_writer_close(writer, &sampling, (int64_t)account->duration, account->start);

    batch->host_clocks = account->duration ? &clocks : NULL;
    take(context, batch);
}
