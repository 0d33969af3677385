/*
 * Sampling where perf_event_open is refused. A thread of the supervisor's stops the running targets
 * in turn; this end unwinds what it copied, and keeps the process table current.
 */
#include "agent/ptrace/tracer_service.h"
#include "agent/sampler/sampler.h"
#include "common/clock.h"
#include "common/log.h"
#include "common/text.h"

#include <errno.h>

#define DRAIN_INTERVAL (20 * MILLISECOND)
#define RELOAD_RATIO 20 /* of the time between readings of a process's mappings to that of one */

/* No record tells of a new mapping, so they are read again when a sample hints at one. */
struct drain_context {
    int64_t good_until;
    uint64_t mapped_size;
};

struct ptrace_sampler {
    struct sampler sampler;
    struct sampler_setting setting;
    struct buffer events; /* from the tracer */
    size_t events_taken;
    struct map readings;   /* by PID */
    bool is_blind_to_exec; /* gVisor does not say where a program lies */
    bool has_told_of_refusal, has_told_of_short_write;
};

static void ptrace_free(struct sampler *sampler)
{
    struct ptrace_sampler *self = (struct ptrace_sampler *)sampler;

    descriptor_auto(&self->sampler.fd);
    buffer_release(&self->events);
    MAP_EACH (entry, &self->readings)
        free(entry->value);
    map_release(&self->readings);
    free(self);
}

static bool send_request(struct ptrace_sampler *self, enum tracer_request type, uint64_t argument)
{
    return channel_send(self->setting.supervisor, type, &argument, sizeof(argument), -1, NULL);
}

static bool ask_tracer(struct ptrace_sampler *self, enum tracer_request type, uint64_t argument,
                       struct message *reply, struct error *error)
{
    *reply = (struct message){.fd = -1};
    if (!send_request(self, type, argument) ||
        channel_receive(self->setting.supervisor, INT64_MAX, reply) != CHANNEL_MESSAGE)
        return error_set(error, "the tracer has gone");
    if (reply->type != type)
        message_read_error(&reply->body, error);
    return reply->type == type;
}

static bool start_tracer(struct ptrace_sampler *self, const struct sampler_plan *plan,
                         struct error *error)
{
    struct message reply;

    if (!ask_tracer(self, TRACER_START, plan->period, &reply, error))
        return false;
    descriptor_auto(&self->sampler.fd);
    self->sampler.fd = reply.fd;
    return true;
}

static struct sampler *ptrace_open(const struct sampler_setting *setting, struct error *error)
{
    struct ptrace_sampler *self = NEW(struct ptrace_sampler);

    self->setting = *setting;
    self->sampler = (struct sampler){
        .operations = &ptrace_sampler,
        .fd = -1,
        .drain_every = DRAIN_INTERVAL,
        .is_user_only = true,
    };
    if (start_tracer(self, setting->plan, error))
        return &self->sampler;
    ptrace_free(&self->sampler);
    return NULL;
}

static bool ptrace_set_rate(struct sampler *sampler, const struct sampler_plan *plan)
{
    struct error error;

    return sampler->is_detached = start_tracer((struct ptrace_sampler *)sampler, plan, &error);
}

static bool ptrace_attach(struct sampler *sampler, pid_t pid, bool is_born, struct error *error)
{
    struct ptrace_sampler *self = (struct ptrace_sampler *)sampler;
    struct message reply;

    if (is_born)
        return true;
    if (!ask_tracer(self, TRACER_WATCH, pid, &reply, error))
        return false;
    self->is_blind_to_exec |= !cursor_u64(&reply.body);
    return true;
}

static void ptrace_detach(struct sampler *sampler, pid_t pid)
{
    struct ptrace_sampler *self = (struct ptrace_sampler *)sampler;
    struct task_status status;

    free(map_remove(&self->readings, pid));
    /* If its PID has been given to a target's child, the tracer is watching that one by now. */
    if (!task_read_live_process(pid, &status) ||
        !process_table_find(self->setting.processes, status.parent))
        send_request(self, TRACER_FORGET, pid);
}

static void ptrace_configure(struct sampler *sampler, pid_t pid,
                             const struct capture_settings *settings)
{
    struct {
        uint64_t pid;
        struct capture_settings settings;
    } request = {pid, settings ? *settings : (struct capture_settings){0}};

    channel_send(((struct ptrace_sampler *)sampler)->setting.supervisor, TRACER_CONFIGURE, &request,
                 sizeof(request), -1, NULL);
}

static struct drain_context *reading_of(struct ptrace_sampler *self, pid_t pid)
{
    if (!map_get(&self->readings, pid))
        map_put(&self->readings, pid, NEW(struct drain_context));
    return map_get(&self->readings, pid);
}

/* Returns whether it read them. */
static bool read_mappings(struct drain_context *reading, struct process *process,
                          const struct tracer_event *event)
{
    if (event->time < reading->good_until)
        return false;

    int64_t start = clock_read(CLOCK_THREAD_CPUTIME_ID);

    address_space_load(process->space);

    int64_t cost = clock_read(CLOCK_THREAD_CPUTIME_ID) - start;

    /* A program that is only starting maps its libraries all at once. */
    reading->good_until = clock_monotonic() + (reading->mapped_size ? RELOAD_RATIO * cost : 0);
    reading->mapped_size = event->status.mapped_size;
    return true;
}

static struct stack walk(struct ptrace_sampler *self, const struct thread *thread,
                         const struct tracer_event *event)
{
    struct thread_state state = {thread, event->time, .user = &event->user};
    struct process *process = thread->process;
    struct drain_context *reading = reading_of(self, process->pid);
    struct stack_walker *walker = self->setting.walker;

    if (event->status.mapped_size != reading->mapped_size)
        read_mappings(reading, process, event);

    struct stack stack = stack_walk(walker, state);

    if (stack.is_complete || !read_mappings(reading, process, event))
        return stack;
    return stack_walk(walker, state);
}

static void take_sample(struct ptrace_sampler *self, const struct tracer_event *event)
{
    struct process_table *table = self->setting.processes;
    struct thread *thread = process_table_thread(table, event->task.pid, event->task.tid);

    if (!thread)
        return;
    process_table_named(table, event->task, event->status.name, false, event->time);

    struct sample sample = {
        .kind = VIRTPROF__KIND__KIND_USED,
        .cpu = event->status.cpu,
        .time = event->time,
        .weight = event->cpu_time,
        .thread = thread,
        .stack = walk(self, thread, event),
    };

    batcher_add(self->setting.batcher, &sample);
}

static void take_exec(struct ptrace_sampler *self, const struct tracer_event *event)
{
    struct process_table *table = self->setting.processes;
    struct process *process = process_table_find(table, event->task.pid);

    if (!process)
        return;
    process_table_named(table, (struct task_id){process->pid, process->pid}, event->status.name,
                        true, event->time);
    process_table_reload(table, process);
    *reading_of(self, process->pid) = (struct drain_context){0};
}

static void take_refusal(struct ptrace_sampler *self, const struct tracer_event *event)
{
    struct error error;

    batcher_lose(self->setting.batcher, VIRTPROF__CAUSE__CAUSE_OTHER,
                 event->cpu_time / self->setting.plan->weight);
    if (self->has_told_of_refusal)
        return;
    self->has_told_of_refusal = true;
    broker_explain_refusal(event->task.tid, SAMPLER_PTRACE, EPERM, &error);
    batcher_note(self->setting.batcher, "%s", error.message);
    log_retry(&error);
}

static void take_short_write(struct ptrace_sampler *self, const struct process *process)
{
    if (!process || self->has_told_of_short_write)
        return;
    self->has_told_of_short_write = true;

    AUTO_FREE char *text = text_format("a ptrace stop cut short a write by %d (%s): unless the "
                                       "program writes the rest, its output is incomplete",
                                       process->pid, process->name);

    log_warning("%s", text);
    batcher_note(self->setting.batcher, "%s", text);
}

static void take_event(struct ptrace_sampler *self, const struct tracer_event *event)
{
    struct process *process =
        process_table_find(self->setting.processes, event->parent ?: event->task.pid);

    if (process && self->is_blind_to_exec)
        process->is_held = false;
    switch (event->kind) {
    case TRACER_SAMPLE:
        take_sample(self, event);
        break;
    case TRACER_FORK:
        process_table_forked(self->setting.processes,
                             (struct task_id){event->parent, event->parent}, event->task,
                             event->time);
        break;
    case TRACER_EXEC:
        take_exec(self, event);
        break;
    case TRACER_EXIT:
        process_table_exited(self->setting.processes, event->task, event->time);
        /* The first thread's end is told last, and is the end of any that the tracer missed. */
        if (process && event->task.tid == event->task.pid)
            process_table_reload(self->setting.processes, process);
        break;
    case TRACER_REFUSAL:
        take_refusal(self, event);
        break;
    case TRACER_SHORT_WRITE:
        take_short_write(self, process);
        break;
    }
}

static void fetch_events(struct ptrace_sampler *self)
{
    struct message reply;
    struct error error;

    buffer_consume(&self->events, self->events_taken);
    self->events_taken = 0;
    if (!ask_tracer(self, TRACER_TAKE, 0, &reply, &error))
        return;

    size_t size = reply.body.size - sizeof(uint64_t);

    buffer_append(&self->events, cursor_take(&reply.body, size), size);
    batcher_lose(self->setting.batcher, VIRTPROF__CAUSE__CAUSE_RING_FULL, cursor_u64(&reply.body));
}

static void ptrace_drain(struct sampler *sampler, int64_t time)
{
    struct ptrace_sampler *self = (struct ptrace_sampler *)sampler;
    struct tracer_event event;

    fetch_events(self);
    for (struct cursor rest = cursor_over(self->events.bytes, self->events.size);
         !batcher_is_full(self->setting.batcher) && MESSAGE_READ(&rest, &event) &&
         event.time <= time;
         self->events_taken = rest.at) {
        event.user.stack = cursor_take(&rest, event.user.stack_size);
        event.user.capture = cursor_take(&rest, event.user.capture_size);
        take_event(self, &event);
    }
}

/* For what leaves no hint: one library in place of another, or a birth that the tracer missed. */
static bool ptrace_housekeep(struct sampler *sampler)
{
    struct ptrace_sampler *self = (struct ptrace_sampler *)sampler;

    MAP_EACH (entry, &self->readings)
        ((struct drain_context *)entry->value)->mapped_size = 0;
    process_table_search(self->setting.processes);
    return true;
}

const struct sampler_operations ptrace_sampler = {
    .open = ptrace_open,
    .free = ptrace_free,
    .attach = ptrace_attach,
    .detach = ptrace_detach,
    .configure = ptrace_configure,
    .drain = ptrace_drain,
    .set_rate = ptrace_set_rate,
    .housekeep = ptrace_housekeep,
};
