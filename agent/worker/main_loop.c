/* Drain the sampler, close a batch at each interval, and do the periodic tasks that fall due. */
#include "agent/worker/main_loop.h"

#include "agent/offcpu/thread_dump.h"
#include "agent/worker/handover.h"
#include "common/clock.h"
#include "common/log.h"

#include <inttypes.h>
#include <poll.h>
#include <unistd.h>

#define HOUSEKEEPING_INTERVAL SECOND
#define SEARCH_INTERVAL (500 * MILLISECOND)
#define DUMP_DRAIN_INTERVAL (2 * MILLISECOND)
#define COMMAND_START_TIME (100 * MILLISECOND)

static void send_batch(struct worker *worker, const Virtprof__Batch *batch)
{
    size_t size = virtprof__batch__get_packed_size(batch);
    AUTO_FREE uint8_t *packed = reallocate(NULL, size, 1);

    worker_send(worker, WORKER_BATCH, packed, virtprof__batch__pack(batch, packed));
}

static void deliver(struct worker *worker, int64_t time, bool is_last)
{
    uint64_t refusals = worker->processes.refusal_count - worker->refusals_noted;

    if (refusals)
        batcher_note(worker->batcher, "%" PRIu64 " %s could not be profiled", refusals,
                     refusals == 1 ? "process" : "processes");
    worker->refusals_noted += refusals;

    sampler_control_set_unattended(&worker->control, true);
    sampler_control_poll_domains(&worker->control, time - MICROSECOND);

    int64_t jump = clock_offsets_update(&worker->offsets, clock_offsets_read());

    worker->jump = MAX(worker->jump, jump);

    Virtprof__CpuTimes *cpu_times = worker_settle_cpu_times(worker, time);
    Virtprof__Batch *batch = batcher_close(worker->batcher, &worker->control.description, time);

    batch->cpu_times = cpu_times;
    batch->is_last = is_last;
    batch->next_duration_ns = is_last ? 0 : worker->options->interval;
    batch->guest_clocks = guest_clocks_read(worker->clocks, worker->job->machine->has_steal_clock);
    worker->status->processes = worker->processes.live_count;
    worker->status->processes_ever = worker->processes.total_count;
    send_batch(worker, batch);
    batcher_next(worker->batcher);
    sampler_control_set_unattended(&worker->control, false);
}

static void drain(struct worker *worker, int64_t time)
{
    struct sampler *sampler = worker->control.sampler;

    for (;;) {
        sampler->operations->drain(sampler, time);
        input_end();
        if (!batcher_is_full(worker->batcher))
            return;
        deliver(worker, worker->status->counts.latest_time, false);
    }
}

/* The drain can take long, and steal time meanwhile belongs to the next batch. */
static void drain_to_end_of_batch(struct worker *worker, int64_t time)
{
    guest_clocks_end_batch(worker->clocks);
    drain(worker, time);
}

static void poll_offcpu(struct worker *worker, int64_t end)
{
    struct sampler_control *control = &worker->control;

    sampler_control_set_unattended(control, true);
    offcpu_poll(control->setting.waits, control->sampler->reports_waits, end);
    sampler_control_set_unattended(control, false);
}

void worker_close_batch(struct worker *worker, int64_t time)
{
    drain_to_end_of_batch(worker, time);
    worker_read_cpu_times(worker, time);
    deliver(worker, time, false);
}

static void close_own_last_batch(struct worker *worker, int64_t time, bool ends_run)
{
    drain_to_end_of_batch(worker, time);
    worker_read_cpu_times(worker, time);
    if (worker->control.setting.waits)
        poll_offcpu(worker, time);
    sampler_control_count_losses(&worker->control, time);
    deliver(worker, time, ends_run);
}

void worker_retire(struct worker *worker, enum retirement_cause cause)
{
    AUTO(buffer) struct buffer message = {0};

    close_own_last_batch(worker, clock_monotonic(), false);
    buffer_append(&message, &(struct retirement){cause, worker->jump}, sizeof(struct retirement));
    handover_write(&worker->processes, worker->jump, &message);
    worker_send(worker, WORKER_RETIRED, message.bytes, message.size);
    _exit(EXIT_SUCCESS);
}

/* 0 where records tell of every new target. None tells of a change of cgroup or user. */
static int64_t search_interval(const struct worker *worker)
{
    const struct selection *targets = &worker->options->targets;

    if (!selection_is_live(targets))
        return 0;
    if (!worker->control.sampler->is_told_of_every_exec)
        return SEARCH_INTERVAL;
    return selection_needs_searches(targets) ? worker->options->interval : 0;
}

/* If a task is due, this sets its next time, skipping any that have been missed. */
static bool is_due(int64_t *next, int64_t interval, int64_t now)
{
    if (!interval || now < *next)
        return false;
    *next += ((now - *next) / interval + 1) * interval;
    return true;
}

static int64_t next_poll(const struct worker *worker)
{
    return worker->control.setting.waits ? offcpu_next_poll(worker->control.setting.waits)
                                         : INT64_MAX;
}

/* A store cannot cut a wait, so each batch should have its own part of those that go on. */
static bool is_poll_due(const struct worker *worker, int64_t now)
{
    const struct offcpu *waits = worker->control.setting.waits;

    return waits &&
           (now >= next_poll(worker) || (now >= worker->next_batch && offcpu_may_poll(waits)));
}

static void run_periodic_tasks(struct worker *worker, int64_t now)
{
    if (now >= MIN(worker->next_reading, worker->next_batch))
        worker_read_cpu_times(worker, now);
    if (is_due(&worker->next_batch, worker->options->interval, now))
        deliver(worker, now, false);
    if (!sampler_control_tune(&worker->control))
        worker_retire(worker, RETIRED_TO_REOPEN);
    if (is_due(&worker->next_search, search_interval(worker), now)) {
        sampler_control_set_unattended(&worker->control, true);
        process_table_search(&worker->processes);
        sampler_control_set_unattended(&worker->control, false);
    }
    if (is_due(&worker->next_housekeeping, HOUSEKEEPING_INTERVAL, now))
        worker_housekeep(worker, now);
}

/* At a low rate, waking with cold caches costs more than the samples do. */
static bool may_idle(const struct worker *worker)
{
    return worker->proc_notify && worker->control.sampler->is_told_of_every_exec &&
           !proc_notify_consume(worker->proc_notify);
}

/* Returns whether the worker has been asked to stop. */
static bool wait_for_work(struct worker *worker)
{
    const struct sampler *sampler = worker->control.sampler;
    int64_t now = clock_monotonic();
    int64_t for_runtimes = runtime_host_drain_interval(&worker->control.runtimes, now);
    bool idles = for_runtimes == INT64_MAX && may_idle(worker);
    int64_t drain_time =
        idles ? worker->next_housekeeping : now + MIN(sampler->drain_every, for_runtimes);
    int64_t until =
        MIN(MIN(drain_time, next_poll(worker)), MIN(worker->next_batch, worker->deadline));
    struct timespec timeout = clock_timespec(MAX(until - now, 0));
    struct pollfd watched[] = {
        {.fd = worker->job->stop_request, .events = POLLIN},
        {.fd = sampler->fd, .events = POLLIN},
        {.fd = idles ? proc_notify_fd(worker->proc_notify) : -1, .events = POLLIN},
    };

    return ppoll(watched, LENGTH(watched), &timeout, NULL) > 0 && watched[0].revents;
}

/* The supervisor watches a command. */
static bool is_out_of_targets(const struct worker *worker)
{
    const struct selection *targets = &worker->options->targets;

    return !worker->processes.live_count && !targets->command && !selection_is_live(targets);
}

static void sample_until_the_end(struct worker *worker)
{
    for (;;) {
        bool is_stopped = wait_for_work(worker);
        int64_t now = clock_monotonic();

        if (is_stopped || now >= worker->deadline)
            return;

        bool polls = is_poll_due(worker, now);

        if (polls && worker->control.sampler->reports_waits) {
            offcpu_note_clocks(worker->control.setting.waits);
            now = MIN(clock_monotonic(), worker->deadline - 1);
        }
        worker_expect_young(worker, now);
        if (now >= worker->next_batch)
            drain_to_end_of_batch(worker, now);
        else
            drain(worker, now);
        if (is_out_of_targets(worker))
            return;
        if (polls)
            poll_offcpu(worker, worker->deadline);
        run_periodic_tasks(worker, now);
    }
}

static void dump_threads(struct worker *worker)
{
    const struct sampler_setting *setting = &worker->control.setting;
    AUTO(thread_dump)
    struct thread_dump *dump =
        thread_dump_new(setting->processes, setting->walker, setting->batcher);

    while (!thread_dump_advance(dump) && clock_monotonic() < worker->deadline) {
        poll(NULL, 0, DUMP_DRAIN_INTERVAL / MILLISECOND);
        drain(worker, clock_monotonic());
    }
}

/* Where nothing at all was found, that is the caller's to tell. */
static void tell_of_unmatched(struct worker *worker)
{
    AUTO_FREE char *text = selection_describe_unmatched(&worker->processes.unmatched);

    if (!text || !worker->processes.total_count)
        return;
    log_warning("%s", text);
    batcher_note(worker->batcher, "%s", text);
}

void worker_sample(struct worker *worker, const struct worker_start *start)
{
    int64_t now = worker->next_search = clock_monotonic();

    worker->began = start->time;
    worker->deadline = start->deadline;
    if (worker->job->held_command) /* it may be a runtime */
        worker->control.runtimes.prompt_until = now + COMMAND_START_TIME;
    worker->next_batch = start->time + worker->options->interval;
    worker->next_housekeeping = now + HOUSEKEEPING_INTERVAL;
    batcher_begin(worker->batcher, start->time);
    if (*start->note)
        batcher_note(worker->batcher, "%s", start->note);
    sampler_control_poll_domains(&worker->control, start->time - 1); /* drops what came before */
    worker->clocks = guest_clocks_new(&worker->processes);
    worker_read_cpu_times(worker, now);
    if (worker->control.setting.waits)
        offcpu_begin(worker->control.setting.waits, start->time);
    worker_send(worker, WORKER_STARTED, NULL, 0);
    sampler_control_set_unattended(&worker->control, false);
    if (worker->options->sampling.is_dump)
        dump_threads(worker);
    else
        sample_until_the_end(worker);

    int64_t end = MIN(clock_monotonic(), worker->deadline);

    drain_to_end_of_batch(worker, end);
    tell_of_unmatched(worker);
    close_own_last_batch(worker, end, true);
}
