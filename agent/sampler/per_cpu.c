/*
 * One event on each CPU, whatever the number of targets, with a BPF program to drop the ticks of
 * other processes. Nothing happens at a context switch, which is what makes it cheap in a guest.
 */
#include "agent/sampler/filter.h"
#include "agent/sampler/perf_sampler.h"
#include "common/log.h"

#include <errno.h>
#include <unistd.h>

struct per_cpu {
    struct perf_sampler perf;
    struct filter *filter; /* NULL where every tick is wanted, or BPF is not to be had */
    uint64_t *times_enabled;
};

static void per_cpu_free(struct sampler *sampler)
{
    struct per_cpu *self = (struct per_cpu *)sampler;

    perf_sampler_release(&self->perf);
    filter_free(self->filter);
    free(self->times_enabled);
    free(self);
}

static bool refuse(int code, struct error *error)
{
    error_system(error, code, "cannot open an event for each CPU");
    return error_remedy(error, "run as root");
}

/* Asked first, so that an ordinary user does not pay for rings and a filter in vain. */
static bool may_watch_cpus(struct error *error)
{
    struct perf_event_attr attr = {.type = PERF_TYPE_SOFTWARE, .disabled = 1};
    AUTO(array) cpu_list cpus = {0};

    cpu_list_online(&cpus);

    AUTO_CLOSE int event = perf_open(&attr, -1, cpus.count ? cpus.items[0] : 0, -1);

    return event >= 0 || refuse(errno, error);
}

static bool load_filter(struct per_cpu *self, struct error *error)
{
    const struct sampler_setting *setting = &self->perf.setting;

    if (setting->processes->selection->all)
        return true;
    self->filter = filter_new(setting->processes->selection, error);
    if (!self->filter) {
        log_debug("sampling without a filter: %s", error->message);
        return true;
    }
    ARRAY_EACH (pid, setting->first_targets)
        if (!filter_can_see(self->filter, *pid))
            return error_set(error, "process %d is in a PID namespace within ours", *pid);
    return true;
}

static bool open_events(struct per_cpu *self, struct error *error)
{
    struct perf_sampler *perf = &self->perf;
    int program = self->filter ? filter_program(self->filter) : -1;

    /* An idle CPU has no scheduler tick to reset the kernel's count of interrupts, so the timer
     * would be throttled there. A PMU needs no such help, and Arm's refuses it. */
    perf->attr.exclude_idle = perf->setting.plan->event.is_clock;
    perf->attr.read_format |= PERF_FORMAT_TOTAL_TIME_ENABLED;
    for (size_t place = 0; place < ring_set_cpus(perf->rings)->count; place++)
        if (!perf_sampler_add_event(perf, -1, place, program))
            return refuse(errno, error);
    self->times_enabled = allocate(perf->events.count, sizeof(*self->times_enabled));
    perf->sampler.is_told_of_every_exec = true;
    return true;
}

static struct sampler *per_cpu_open(const struct sampler_setting *setting, struct error *error)
{
    if (!may_watch_cpus(error))
        return NULL;

    struct per_cpu *self = NEW(struct per_cpu);

    if (perf_sampler_start(&self->perf, &per_cpu_sampler, setting, error) &&
        load_filter(self, error) && open_events(self, error))
        return &self->perf.sampler;
    per_cpu_free(&self->perf.sampler);
    return NULL;
}

static bool per_cpu_attach(struct sampler *sampler, pid_t pid, UNUSED bool is_born,
                           struct error *error)
{
    struct filter *filter = ((struct per_cpu *)sampler)->filter;

    return !filter || filter_add(filter, pid, error);
}

static void per_cpu_detach(struct sampler *sampler, pid_t pid)
{
    struct filter *filter = ((struct per_cpu *)sampler)->filter;

    if (filter)
        filter_remove(filter, pid);
}

/*
 * An event dies when its CPU goes offline, and stays dead when the CPU returns. That can happen
 * between two looks at the list of CPUs, but it shows: the event's time stands still.
 */
static bool per_cpu_tend(struct sampler *sampler)
{
    struct per_cpu *self = (struct per_cpu *)sampler;

    for (size_t i = 0; i < self->perf.events.count; i++) {
        uint64_t values[3] = {0}; /* the count, the time enabled, and perhaps the losses */

        if (read(self->perf.events.items[i], values, sizeof(values)) <= 0 ||
            values[1] == self->times_enabled[i])
            return false;
        self->times_enabled[i] = values[1];
    }
    return perf_sampler_tend(sampler);
}

const struct sampler_operations per_cpu_sampler = {
    .open = per_cpu_open,
    .free = per_cpu_free,
    .attach = per_cpu_attach,
    .detach = per_cpu_detach,
    .drain = perf_sampler_drain,
    .set_unattended = perf_sampler_set_unattended,
    .tend = per_cpu_tend,
    .finish = perf_sampler_finish,
};
