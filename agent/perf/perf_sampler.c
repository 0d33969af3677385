#include "agent/perf/perf_sampler.h"

#include "agent/clocks/guest_pause.h"
#include "agent/perf/event_attr.h"
#include "agent/perf/short_stack_copy.h"

#include <bpf/libbpf.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define DRAIN_INTERVAL (100 * MILLISECOND)
#define ALL_RINGS_LIMIT (128 * MIB)
#define FEWEST_SAMPLES_IN_A_RING 16

/* A sample takes up to 64 KiB of ring, and half a ring wakes the agent. */
static size_t wanted_ring_size(const struct sampler_setting *setting, bool fits_copies)
{
    /* Waits end in bursts, whatever the rate. */
    uint64_t rate = setting->waits ? 0 : sampler_plan_rate(setting->plan);
    size_t largest = fits_copies ? 8 * MIB : 16 * MIB;
    size_t size = !rate || rate > 5000 ? largest : rate > 250 ? 4 * MIB : 2 * MIB;

    while (size > MIB && size * sysconf(_SC_NPROCESSORS_ONLN) > ALL_RINGS_LIMIT)
        size /= 2;
    return size;
}

bool perf_sampler_start(struct perf_sampler *perf, const struct sampler_operations *operations,
                        const struct sampler_setting *setting, bool has_payload,
                        struct error *error)
{
    perf->setting = *setting;
    perf->possible_cpus = libbpf_num_possible_cpus();
    if (!event_attr_negotiate(setting->plan, &perf->attr, error))
        return false;
    if (has_payload)
        perf->attr.sample_type |= PERF_SAMPLE_RAW;
    perf->rings = ring_set_new(&perf->attr, wanted_ring_size(setting, perf->fits_copies), error);
    if (!perf->rings)
        return false;

    perf->cpus = ring_set_cpus(perf->rings);

    size_t room = ring_set_ring_size(perf->rings) / FEWEST_SAMPLES_IN_A_RING;

    if (room < perf->attr.sample_stack_user) {
        perf->attr.sample_stack_user = room;
        batcher_note(setting->batcher,
                     "locked memory is short (ulimit -l), so only %zu KiB of each stack is copied",
                     room / KIB);
    }
    perf->throttled_since = allocate(perf->cpus->count, sizeof(int64_t));
    perf->sampler = (struct sampler){
        .operations = operations,
        .fd = ring_set_fd(perf->rings),
        .drain_every = DRAIN_INTERVAL,
        .is_user_only = perf->attr.exclude_kernel,
    };
    return true;
}

void perf_sampler_release(struct perf_sampler *perf)
{
    ARRAY_EACH (event, &perf->events)
        close(*event);
    ARRAY_RELEASE(&perf->events);
    ring_set_free(perf->rings);
    free(perf->throttled_since);
}

int perf_sampler_add_event(struct perf_sampler *perf, int opened, size_t place, int filter)
{
    AUTO_CLOSE int event = opened;

    if (event < 0 || !ring_set_connect(perf->rings, place, event) ||
        (filter >= 0 && ioctl(event, PERF_EVENT_IOC_SET_BPF, filter) != 0) ||
        ioctl(event, PERF_EVENT_IOC_ENABLE, 0) != 0)
        return -1;
    ARRAY_PUSH(&perf->events, event);
    return take_descriptor(&event);
}

static uint64_t losses_of(const struct perf_sampler *perf, int event)
{
    size_t place = perf->attr.read_format & PERF_FORMAT_TOTAL_TIME_ENABLED ? 2 : 1;
    uint64_t values[3] = {0}; /* the count, perhaps the time enabled, and perhaps the losses */

    return read(event, values, sizeof(values)) > 0 ? values[place] : 0;
}

/* Each event has its own count, where the kernel is new enough. A ring has one for all records. */
static void count_losses(struct perf_sampler *perf)
{
    uint64_t total = perf->losses_in_records;

    if (perf->attr.read_format & FORMAT_LOST) {
        total = perf->losses_of_closed_events;
        ARRAY_EACH (event, &perf->events)
            total += losses_of(perf, *event);
    }
    if (total > perf->losses_told)
        batcher_lose(perf->setting.batcher, VIRTPROF__CAUSE__CAUSE_RING_FULL,
                     total - perf->losses_told);
    perf->losses_told = MAX(perf->losses_told, total);
}

void perf_sampler_close_event(struct perf_sampler *perf, size_t index)
{
    perf->losses_of_closed_events += losses_of(perf, perf->events.items[index]);
    close(perf->events.items[index]);
    perf->events.items[index] = perf->events.items[--perf->events.count];
}

/* The first event to sample a thread on a CPU is the one that counts there. */
static bool is_double(const struct perf_sampler *perf, struct thread *thread, size_t place,
                      uint64_t event_id)
{
    if (!thread->attached)
        thread->attached = allocate(perf->cpus->count, sizeof(event_id));

    uint64_t *counted = (uint64_t *)thread->attached + place;

    if (!*counted)
        *counted = event_id;
    return *counted != event_id;
}

/* Every tick that fell due while the vCPU stood still is stolen, also those that never came. */
static void take_late_tick(struct perf_sampler *perf, struct sample sample, int64_t late)
{
    const struct sampler_plan *plan = perf->setting.plan;
    int64_t period = plan->event.is_clock ? (int64_t)plan->period : SLOW_TIMER_PERIOD;

    if (late >= SHORTEST_PAUSE) {
        perf->sampler.standstill = MAX(perf->sampler.standstill, late);
        return;
    }
    sample.kind = VIRTPROF__KIND__KIND_STOLEN;
    sample.weight = (late / period + 1) * period;
    batcher_add(perf->setting.batcher, &sample);
}

static void take_sample(struct perf_sampler *perf, size_t place, const struct perf_record *record,
                        int64_t time)
{
    const struct sampler_setting *setting = &perf->setting;
    struct thread *thread =
        process_table_thread(setting->processes, record->task.pid, record->task.tid);

    if (!thread || (perf->may_see_double && is_double(perf, thread, place, record->event_id)))
        return;

    const struct snapshot *user = short_stack_copy_user_part(record, thread);
    struct sample sample = {
        .kind = VIRTPROF__KIND__KIND_USED,
        .cpu = perf->cpus->items[place],
        .time = time,
        .weight = setting->plan->frequency ? MAX(record->sample.period, 1) : setting->plan->weight,
        .thread = thread,
        .stack = stack_walk(setting->walker, record->sample.kernel, thread->process->space, user),
    };

    if (user && !sample.stack.is_complete && setting->may_read_stacks)
        short_stack_copy_prevent(user, perf->attr.sample_stack_user, thread);

    const struct sample_payload *payload = &record->sample.payload;

    if (payload->lateness)
        take_late_tick(perf, sample, (int64_t)payload->lateness);
    else if (payload->wait.blocked || payload->wait.runnable)
        offcpu_add_report(setting->waits, sample, payload->wait);
    else
        batcher_add(setting->batcher, &sample);
}

static void take_unthrottle(struct perf_sampler *perf, size_t place, int64_t time)
{
    int64_t since = perf->throttled_since[place];
    double missed = (double)(time - since) / SECOND * (double)sampler_plan_rate(perf->setting.plan);

    if (since && time > since)
        batcher_lose(perf->setting.batcher, VIRTPROF__CAUSE__CAUSE_THROTTLED, (uint64_t)missed);
    perf->throttled_since[place] = 0;
}

bool perf_sampler_take_record(void *context, size_t place, const struct perf_record *record)
{
    struct perf_sampler *perf = context;
    struct process_table *processes = perf->setting.processes;
    /* A kernel that has no choice of clock uses one that we cannot read. */
    int64_t time = perf->attr.use_clockid ? record->time : perf->drain_time;

    switch (record->type) {
    case PERF_RECORD_SAMPLE:
        take_sample(perf, place, record, time);
        break;
    case PERF_RECORD_MMAP2:
        process_table_mapped(processes, record->task.pid, &record->mapping, time);
        break;
    case PERF_RECORD_COMM:
        process_table_named(processes, record->task, record->name.text, record->name.by_exec, time);
        break;
    case PERF_RECORD_FORK:
        process_table_forked(processes, record->parent, record->task, time);
        break;
    case PERF_RECORD_EXIT:
        process_table_exited(processes, record->task, time);
        break;
    case PERF_RECORD_LOST:
        perf->losses_in_records += record->lost;
        perf->has_lost_records = true;
        break;
    case PERF_RECORD_THROTTLE:
        perf->throttled_since[place] = record->time;
        break;
    case PERF_RECORD_UNTHROTTLE:
        take_unthrottle(perf, place, record->time);
        break;
    default:
        break;
    }
    return !batcher_is_full(perf->setting.batcher);
}

void perf_sampler_drain(struct sampler *sampler, int64_t time)
{
    struct perf_sampler *perf = (struct perf_sampler *)sampler;

    perf->drain_time = time;
    ring_set_drain(perf->rings, perf->attr.use_clockid ? time : INT64_MAX, perf_sampler_take_record,
                   perf);
}

void perf_sampler_set_unattended(struct sampler *sampler, bool is_unattended)
{
    ring_set_unattended(((struct perf_sampler *)sampler)->rings, is_unattended);
}

static bool covers_every_cpu(const struct perf_sampler *perf)
{
    const cpu_list *covered = perf->cpus;
    AUTO(array) cpu_list online = {0};
    size_t at = 0;

    if ((int)covered->count == perf->possible_cpus)
        return true;
    cpu_list_online(&online);
    ARRAY_EACH (cpu, &online) { /* both lists are in order */
        while (at < covered->count && covered->items[at] < *cpu)
            at++;
        if (at == covered->count || covered->items[at] != *cpu)
            return false;
    }
    return true;
}

bool perf_sampler_housekeep(struct sampler *sampler)
{
    struct perf_sampler *perf = (struct perf_sampler *)sampler;

    /* What was lost may have told of a mapping, a birth or an exit. */
    if (perf->has_lost_records) {
        count_losses(perf);
        perf_sampler_set_unattended(sampler, true);
        process_table_reload_all(perf->setting.processes);
        perf_sampler_set_unattended(sampler, false);
    }
    perf->has_lost_records = false;
    return covers_every_cpu(perf);
}

/* A ring tells of a loss only with its next record, and after the last there is none. */
void perf_sampler_finish(struct sampler *sampler)
{
    count_losses((struct perf_sampler *)sampler);
}
