#include "agent/perf/perf_sampler.h"

#include "agent/clocks/guest_pause.h"
#include "agent/perf/duty_cycle.h"
#include "agent/perf/event_attr.h"
#include "agent/perf/losses.h"
#include "agent/perf/short_stack_copy.h"
#include "common/random.h"
#include "common/text.h"
#include "proto/label_set.h"

#include <bpf/libbpf.h>
#include <inttypes.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define FEWEST_SAMPLES_IN_A_RING 16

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

    struct ring_demand demand = {
        .rate = sampler_plan_rate(setting->plan),
        .cpu_count = sysconf(_SC_NPROCESSORS_ONLN),
        .has_waits = setting->waits,
        .has_others = sampler_plan_has_others(setting->plan),
        .fits_copies = perf->fits_copies,
    };

    perf->rings = ring_set_new(&perf->attr, ring_size_for(demand), error);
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
    if (sampler_plan_has_others(setting->plan) &&
        !(perf->others = other_events_new(&perf->setting, &perf->attr, error)))
        return false;
    perf->ring_states = allocate(perf->cpus->count, sizeof(*perf->ring_states));
    perf->clock_offset = task_monotonic_offset();
    if (has_payload && setting->machine->has_steal_clock)
        steal_check_refresh(&perf->steal_check);
    perf->sampler = (struct sampler){
        .operations = operations,
        .fd = ring_set_fd(perf->rings),
        .drain_every = DRAIN_INTERVAL,
        .is_user_only = perf->attr.exclude_kernel,
        .why_no_capture = NO_CAPTURE_WITHOUT_BPF,
    };
    return true;
}

void perf_sampler_release(struct perf_sampler *perf)
{
    ARRAY_EACH (event, &perf->events)
        close(event->fd);
    ARRAY_RELEASE(&perf->events);
    ring_set_free(perf->rings);
    duty_cycle_free(perf->duty_cycle);
    other_events_free(perf->others);
    steal_check_release(&perf->steal_check);
    free(perf->ring_states);
}

int perf_sampler_add_event(struct perf_sampler *perf, int opened, size_t place, int filter)
{
    AUTO_CLOSE int event = opened;

    if (event < 0 || !ring_set_connect(perf->rings, place, event) ||
        (filter >= 0 && ioctl(event, PERF_EVENT_IOC_SET_BPF, filter) != 0) ||
        ioctl(event, PERF_EVENT_IOC_ENABLE, 0) != 0)
        return -1;
    ARRAY_PUSH(&perf->events, (struct open_event){.fd = event, .place = place});
    return take_descriptor(&event);
}

void perf_sampler_mark_event(struct perf_sampler *perf, size_t index, bool is_other)
{
    const struct sampler_plan *plan = perf->setting.plan;
    struct open_event *event = &perf->events.items[perf->events.count - 1];

    event->is_planned = !is_other;
    event->is_other = is_other;
    event->is_hardware = (is_other ? &plan->events.items[index] : &plan->event)->is_hardware;
}

struct event_reading event_read(int event)
{
    struct event_reading reading = {0};

    return read(event, &reading, sizeof(reading)) > 0 ? reading : (struct event_reading){0};
}

void perf_sampler_close_event(struct perf_sampler *perf, size_t index)
{
    losses_keep_of_event(perf, &perf->events.items[index]);
    duty_cycle_forget_event(perf->duty_cycle, perf->events.items[index].fd);
    if (perf->events.items[index].is_other)
        other_events_note_closing(perf->others, perf->events.items[index].fd);
    close(perf->events.items[index].fd);
    perf->events.items[index] = perf->events.items[--perf->events.count];
}

/*
 * Of the copies of the plan's event at `index`, the first to sample a thread on a CPU is the one
 * that counts there. The thread keeps their ids, by index and place.
 */
static bool is_double(const struct perf_sampler *perf, struct thread *thread, size_t index,
                      size_t place, uint64_t event_id)
{
    if (!thread || !perf->may_see_double)
        return false;
    if (!thread->attached)
        thread->attached = allocate(MAX(perf->setting.plan->events.count, 1) * perf->cpus->count,
                                    sizeof(event_id));

    uint64_t *counted = (uint64_t *)thread->attached + index * perf->cpus->count + place;

    if (!*counted)
        *counted = event_id;
    return *counted != event_id;
}

static bool has_main_sample(const struct perf_sampler *perf, const struct thread *thread)
{
    for (size_t place = 0; thread->attached && place < perf->cpus->count; place++)
        if (((const uint64_t *)thread->attached)[place])
            return true;
    return false;
}

/* Adds it with the weight of `count` ordinary samples, rounded up or down at random. */
static void add_samples(struct perf_sampler *perf, struct sample sample, double count)
{
    sample.weight *= count == 1 ? 1 : (uint64_t)(count + random_fraction(&perf->random_state));
    if (sample.weight)
        batcher_add(perf->setting.batcher, &sample);
}

/* Every tick that fell due meanwhile is this one's, also those that never came. */
static void take_late_tick(struct perf_sampler *perf, struct sample sample, int64_t late)
{
    const struct sampler_plan *plan = perf->setting.plan;
    int64_t ticks = late / (plan->event.is_clock ? (int64_t)plan->period : SLOW_TIMER_PERIOD) + 1;

    if (late >= SHORTEST_PAUSE) {
        perf->sampler.standstill = MAX(perf->sampler.standstill, late);
        return;
    }
    if (steal_check_confirms(&perf->steal_check, sample.cpu, sample.time, late))
        sample.kind = VIRTPROF__KIND__KIND_STOLEN;
    else if (!plan->event.is_clock)
        return; /* the PMU has counted that time */
    if (!plan->event.is_clock)
        sample.weight = SLOW_TIMER_PERIOD;
    add_samples(perf, sample, (double)ticks * plan->samples_kept);
}

static bool is_wake_up(const struct sample_payload *payload)
{
    return payload->wake_up && !payload->wait.blocked && !payload->wait.runnable;
}

static void take_wake_up(struct perf_sampler *perf, const struct perf_record *record, int64_t time)
{
    const struct sampler_setting *setting = &perf->setting;
    const struct sample_payload *payload = &record->sample.payload;
    struct thread *thread =
        process_table_thread(setting->processes, record->task.pid, record->task.tid);
    const struct snapshot *user = thread && record->sample.user.stack_size
                                      ? short_stack_copy_user_part(record, thread)
                                      : NULL;
    struct wake_up wake_up = {
        .id = payload->wake_up,
        .tid = record->task.tid,
        .process_name = thread ? thread->process->name : payload->name,
        .thread_name = payload->name,
        .own_wait = thread ? thread->account.last_wait : (struct ended_wait){0},
        .stack =
            stack_walk(setting->walker,
                       (struct thread_state){thread, time, record->sample.kernel, user, false}),
    };

    offcpu_add_wake_up(setting->waits, &wake_up);
}

/* As a label set, or NULL. */
static char *bias_of(struct stack stack, const struct snapshot *user)
{
    uint64_t in_file;

    if (!stack.count || !frame_file_address(*stack.frames, &in_file))
        return NULL;
    return text_format(ATTRIBUTE_BIAS "=%" PRIx64 "\n",
                       user->registers.values[REGISTER_IP] - in_file);
}

static void take_sample(struct perf_sampler *perf, size_t place, const struct perf_record *record,
                        int64_t time)
{
    const struct sampler_setting *setting = &perf->setting;
    struct thread *thread =
        process_table_thread(setting->processes, record->task.pid, record->task.tid);
    bool is_first = thread && !has_main_sample(perf, thread);

    if (!thread || is_double(perf, thread, 0, place, record->event_id))
        return;

    const struct sample_payload *payload = &record->sample.payload;
    /* On arm64, a loaded vCPU is in guest mode also while KVM schedules. */
    bool is_in_guest =
        record->sample.is_in_guest && !payload->wait.blocked && !payload->wait.runnable;
    const struct snapshot *user = is_in_guest ? NULL : short_stack_copy_user_part(record, thread);
    struct frame guest_frame =
        is_in_guest ? domain_tick_frame(setting->processes->modules, thread, record->sample.guest,
                                        setting->options->keeps_guest_addresses)
                    : (struct frame){0};
    struct sample sample = {
        .kind = VIRTPROF__KIND__KIND_USED,
        .cpu = perf->cpus->items[place],
        .time = time,
        .weight = setting->plan->frequency ? MAX(record->sample.period, 1) : setting->plan->weight,
        .thread = thread,
        .stack = is_in_guest ? (struct stack){&guest_frame, 1, true}
                             : stack_walk(setting->walker,
                                          (struct thread_state){thread, time, record->sample.kernel,
                                                                user, false}),
    };
    AUTO_FREE char *bias =
        setting->options->gives_addresses && user && !record->sample.kernel.length
            ? bias_of(sample.stack, user)
            : NULL;

    sample.attributes = bias;
    if (record->sample.exact_address)
        sample.stack = stack_set_leaf(setting->walker, sample.stack, thread->process->space,
                                      record->sample.exact_address);
    if (user && !sample.stack.is_complete && setting->may_read_stacks)
        short_stack_copy_prevent(user, perf->attr.sample_stack_user, thread);
    if (payload->lateness)
        take_late_tick(perf, sample, (int64_t)payload->lateness);
    else if (payload->wait.blocked || payload->wait.runnable)
        offcpu_add_report(setting->waits, sample,
                          (struct wait_report){payload->wait, payload->wake_up, user});
    else
        add_samples(perf, sample,
                    setting->plan->samples_kept *
                        duty_cycle_weigh(perf->duty_cycle, record->event_id, is_first));
    perf->hardware_samples +=
        setting->plan->event.is_hardware && !payload->lateness && !payload->wait.blocked;
}

static void take_other_sample(struct perf_sampler *perf, size_t place, size_t index,
                              const struct perf_record *record, int64_t time)
{
    struct thread *thread =
        process_table_thread(perf->setting.processes, record->task.pid, record->task.tid);

    if (is_double(perf, thread, index, place, record->event_id))
        return;
    other_events_add_sample(
        perf->others, index, record,
        (struct sample){.cpu = perf->cpus->items[place], .time = time, .thread = thread});
    perf->hardware_samples += perf->setting.plan->events.items[index].is_hardware;
}

bool perf_sampler_take_record(void *context, size_t place, const struct perf_record *record)
{
    struct perf_sampler *perf = context;
    struct process_table *processes = perf->setting.processes;
    /* A kernel that has no choice of clock uses one that we cannot read. */
    int64_t time = perf->attr.use_clockid ? record->time + perf->clock_offset : perf->drain_time;
    size_t index;

    if (record->type)
        perf->ring_states[place].last_record = time;
    switch (record->type) {
    case 0:
        losses_take_malformed(perf, record);
        break;
    case PERF_RECORD_SAMPLE:
        if (is_wake_up(&record->sample.payload) && perf->setting.waits)
            take_wake_up(perf, record, time);
        else if (other_events_identify(perf->others, record, &index))
            take_other_sample(perf, place, index, record, time);
        else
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
    case PERF_RECORD_THROTTLE:
    case PERF_RECORD_UNTHROTTLE:
        losses_take_record(perf, place, record, time);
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
    ring_set_drain(perf->rings, perf->attr.use_clockid ? time - perf->clock_offset : INT64_MAX,
                   perf_sampler_take_record, perf);
}

void perf_sampler_set_unattended(struct sampler *sampler, bool is_unattended)
{
    ring_set_unattended(((struct perf_sampler *)sampler)->rings, is_unattended);
}

bool perf_sampler_tune(struct sampler *sampler)
{
    const struct perf_sampler *perf = (struct perf_sampler *)sampler;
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
        losses_count(perf, perf->drain_time);
        perf_sampler_set_unattended(sampler, true);
        process_table_reload_all(perf->setting.processes);
        perf_sampler_set_unattended(sampler, false);
    }
    perf->has_lost_records = false;
    losses_count_multiplexed(perf);
    if (perf->steal_check.read_at)
        steal_check_refresh(&perf->steal_check);
    return true;
}

/* A ring tells of a loss only with its next record, and after the last there is none. */
void perf_sampler_count_losses(struct sampler *sampler, int64_t end)
{
    losses_count((struct perf_sampler *)sampler, end);
    losses_count_multiplexed((struct perf_sampler *)sampler);
}
