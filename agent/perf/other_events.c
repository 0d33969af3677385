#include "agent/perf/other_events.h"

#include "agent/bpf/event_filter.h"
#include "agent/perf/event_attr.h"
#include "agent/perf/short_stack_copy.h"
#include "common/text.h"

#include <sys/ioctl.h>

struct other_event {
    struct perf_event_attr attr;
    bool is_syscall;
};

struct other_events {
    const struct sampler_setting *setting;
    struct other_event *events; /* as in the plan's list */
    struct map by_id;
    ARRAY(uint64_t) closed_ids;
    bool has_told_of_thinning;

    /* The idle task is in no process table. */
    struct process idle_process;
    struct thread idle_thread;
};

static bool is_other(const struct sampler_plan *plan, size_t index)
{
    return index > 0 || plan->events.items[index].is_tracepoint;
}

struct other_events *other_events_new(const struct sampler_setting *setting,
                                      const struct perf_event_attr *main, struct error *error)
{
    const event_list *events = &setting->plan->events;
    struct other_events *others = NEW(struct other_events);

    others->setting = setting;
    others->events = allocate(events->count, sizeof(*others->events));
    others->idle_process = (struct process){.name = "swapper", .ended = 1};
    others->idle_thread = (struct thread){.process = &others->idle_process, .name = "swapper"};
    for (size_t i = 0; i < events->count; i++) {
        others->events[i].is_syscall = text_starts_with(events->items[i].name, "syscalls:");
        if (is_other(setting->plan, i) &&
            !event_attr_negotiate_other(&events->items[i], main, &others->events[i].attr, error)) {
            other_events_free(others);
            return NULL;
        }
    }
    return others;
}

void other_events_free(struct other_events *others)
{
    if (!others)
        return;
    map_release(&others->by_id);
    ARRAY_RELEASE(&others->closed_ids);
    free(others->events);
    free(others);
}

bool other_events_attr(const struct other_events *others, const struct sampler_plan *plan,
                       size_t index, int cpu, struct perf_event_attr *attr)
{
    const struct event *event = &plan->events.items[index];

    if (!is_other(plan, index) || !event_attr_on_cpu(event, &others->events[index].attr, cpu, attr))
        return false;
    /* Asked for a frequency, the kernel would miss most of a short burst of a tracepoint. */
    attr->freq = !plan->others_period && !event->is_tracepoint;
    attr->sample_period = attr->freq ? plan->others_frequency : MAX(plan->others_period, 1);
    return true;
}

static uint64_t id_of(int event)
{
    uint64_t id = 0;

    ioctl(event, PERF_EVENT_IOC_ID, &id);
    return id;
}

void other_events_note_opened(struct other_events *others, int event, size_t index)
{
    map_put(&others->by_id, id_of(event), &others->events[index]);
}

void other_events_note_closing(struct other_events *others, int event)
{
    ARRAY_PUSH(&others->closed_ids, id_of(event));
}

void other_events_forget_closed(struct other_events *others)
{
    ARRAY_EACH (id, &others->closed_ids)
        map_remove(&others->by_id, *id);
    others->closed_ids.count = 0;
}

bool other_events_identify(const struct other_events *others, const struct perf_record *record,
                           size_t *index)
{
    const struct event_section *told = &record->sample.payload.event;

    if (!others)
        return false;

    const struct other_event *event = map_get(&others->by_id, record->event_id);

    *index = event ? (size_t)(event - others->events) : told->index;
    return (event || told->weight) && *index < others->setting->plan->events.count;
}

static void tell_of_thinning(struct other_events *others, const struct event *event)
{
    if (!others->has_told_of_thinning)
        batcher_note(others->setting->batcher,
                     "events were thinned, first %s: counts are weighted to make up for it",
                     event->name);
    others->has_told_of_thinning = true;
}

/* perf's counters leave a thread as it ends, and its tracepoints of system calls skip these. */
static bool would_be_counted(const struct other_events *others, size_t index,
                             const struct perf_record *record, const struct sample *sample)
{
    const struct thread *thread = sample->thread;

    return thread &&
           (!thread->ended || sample->time < thread->ended ||
            others->setting->processes->selection->all) &&
           !(others->events[index].is_syscall && record->sample.user.is_32_bit);
}

void other_events_add_sample(struct other_events *others, size_t index,
                             const struct perf_record *record, struct sample sample)
{
    const struct sampler_setting *setting = others->setting;
    const struct sampler_plan *plan = setting->plan;
    const struct event_section *told = &record->sample.payload.event;
    const struct other_event *event = &others->events[index];

    if (told->is_idle)
        sample.thread = &others->idle_thread;
    if (!would_be_counted(others, index, record, &sample))
        return;

    struct thread_state state = {sample.thread, sample.time, record->sample.kernel,
                                 short_stack_copy_user_part(record, sample.thread), false};

    /* The kernel's part is the same for every call, and would hide the function that made it. */
    if (event->is_syscall && state.user)
        state.kernel.length = 0;
    sample.stack = stack_walk(setting->walker, state);
    if (state.user && !sample.stack.is_complete && setting->may_read_stacks)
        short_stack_copy_prevent(state.user, event->attr.sample_stack_user, sample.thread);
    sample.kind = index ? VIRTPROF__KIND__KIND_OTHER : VIRTPROF__KIND__KIND_USED;
    sample.type = index ? setting->types_before_events + index : 0;
    sample.weight = told->weight ?: plan->others_period ?: MAX(record->sample.period, 1);
    if (told->weight > 1 && !plan->others_period &&
        event_filter_thins(&plan->events.items[index])) {
        tell_of_thinning(others, &plan->events.items[index]);
        design_effect_add_block(batcher_design_effect(setting->batcher), sample.type, told->weight);
    }
    batcher_add(setting->batcher, &sample);
}
