/* A run: pass the worker's batches on, and replace it when it retires, crashes or hangs. */
#include "agent/supervisor.h"

#include "agent/ancestor_access.h"
#include "common/log.h"
#include "common/text.h"
#include "proto/batch_writer.h"
#include "proto/framing.h"

#include <inttypes.h>
#include <poll.h>
#include <stdio.h>

#define COMMAND_POLL_INTERVAL (100 * MILLISECOND) /* where it has no descriptor */
#define FAILURES_IN_A_ROW 10                      /* without a batch, or an input to blame */

static void announce(const struct agent *agent)
{
    const struct sampler_plan *plan = fallback_chain_current(&agent->chain);
    const char *scope = agent->worker.is_user_only ? ", user space only" : "";
    uint64_t rate = sampler_plan_rate(plan);

    if (agent->options->sampling.is_dump)
        return;
    if (sampler_plan_has_others(plan))
        log_note("sampling %zu event%s%s: %s", plan->events.count,
                 plan->events.count == 1 ? "" : "s", scope, agent->options->sampling.event);
    else if (rate)
        log_note("sampling %s at %" PRIu64 " Hz%s: %s, because %s", plan->event.name, rate, scope,
                 plan->name, plan->reason);
    else
        log_note("sampling %s, one in %" PRIu64 "%s: %s, because %s", plan->event.name,
                 plan->weight, scope, plan->name, plan->reason);
}

/* Until then the worker is not looked at, so that a stream's supervisor wakes once for a batch. */
static int64_t worker_due(const struct agent *agent)
{
    if (agent->is_stopping || !agent->began)
        return 0;
    return MIN(agent->batch_end + agent->options->interval + WATCH_TICK, agent->deadline);
}

static void wait_for_news(struct agent *agent)
{
    struct launch *command = agent->began && !agent->is_stopping ? agent->launch : NULL;
    int64_t now = clock_monotonic(), until = MAX(worker_due(agent), now + WATCH_TICK);
    struct pollfd watched[] = {
        {agent->is_stopping ? -1 : agent->stop_request, POLLIN, 0},
        {agent->is_stopping ? -1 : broker_fd(agent->broker), POLLIN, 0},
        {agent->worker.child.channel.fd, POLLIN, 0},
        {command ? launch_fd(command) : -1, POLLIN, 0},
    };

    if (command && launch_fd(command) < 0)
        until = now + COMMAND_POLL_INTERVAL;
    poll(watched, LENGTH(watched), clock_timeout_until(until));
    agent->has_lost_broker |= watched[1].revents != 0;
    if (watched[0].revents || watched[1].revents || (command && launch_has_ended(command))) {
        agent->has_command_ended = !watched[0].revents && !watched[1].revents;
        agent->is_stopping = true;
        agent_stop(agent);
    }
}

static bool answer(struct agent *agent, struct message request)
{
    struct channel *worker = &agent->worker.child.channel;

    if (request.type >= ANCESTOR_REQUEST)
        return ancestor_access_answer(agent->broker, worker, request);
    return fallback_chain_current(&agent->chain)->kind == SAMPLER_PTRACE &&
           tracer_service_answer(&agent->tracing, worker, request);
}

bool agent_hear_worker(struct agent *agent, struct message *message)
{
    struct running_worker *worker = &agent->worker;

    for (;;) {
        enum channel_status status = channel_receive(&worker->child.channel, 0, message);

        worker->status->supervisor_cpu_time =
            clock_read(CLOCK_THREAD_CPUTIME_ID) +
            (agent->tracing.tracer ? tracer_cpu_time(agent->tracing.tracer) : 0);
        if (status == CHANNEL_CLOSED)
            return false;
        if (status == CHANNEL_MESSAGE) {
            descriptor_auto(&message->fd);
            if (message->type < ANCESTOR_REQUEST)
                worker->watch = (struct worker_watch){0};
            if (message->type < TRACER_START)
                return true;
            if (!answer(agent, *message))
                return false;
        }

        int64_t now = clock_monotonic();

        if (status == CHANNEL_EMPTY && now >= worker_due(agent) &&
            worker_watch_sees_hang(&worker->watch, worker->child.pid, worker->status,
                                   agent->is_stopping || now >= agent->deadline)) {
            worker->hangs = true;
            return false;
        }
        if (worker->child.channel.input.size <= worker->child.channel.taken ||
            status == CHANNEL_EMPTY)
            wait_for_news(agent);
    }
}

static uint64_t count_losses(const Virtprof__Batch *batch)
{
    uint64_t count = 0;

    for (size_t i = 0; i < batch->n_losses; i++)
        count += batch->losses[i]->count;
    return count;
}

static bool pass_on(struct agent *agent, Virtprof__Batch *batch, struct error *error)
{
    struct agent_progress *progress = &agent->progress;

    agent->batch_number = batch->number;
    agent->batch_samples = batch_sample_count(batch);
    agent->batch_start = agent->batch_end;
    agent->batch_end += (int64_t)batch->duration_ns;
    agent->is_over = batch->is_last;
    batch->ends_command = batch->is_last && agent->has_command_ended &&
                          !selection_has_running(&agent->options->targets) &&
                          (!agent->options->is_repeated || launch_has_succeeded(agent->launch));
    progress->elapsed = agent->batch_end - agent->began;
    progress->samples += agent->batch_samples;
    progress->lost += count_losses(batch);
    return agent->sink->take(agent->sink->context, batch, error);
}

/* As much as the sinks rely on. Whoever reads the samples checks those. */
static bool is_next_batch(const struct agent *agent, const Virtprof__Batch *batch)
{
    return batch && batch->sampling && batch->number == agent->batch_number + 1 &&
           batch->segment_start && batch->segment_start <= batch->number &&
           batch->start_monotonic_ns == agent->batch_end &&
           batch->duration_ns <= (uint64_t)(clock_monotonic() - agent->batch_end);
}

enum worker_end {
    RUN_IS_OVER,
    RUN_HAS_FAILED,
    WORKER_HAS_RETIRED,
    WORKER_HAS_FAILED,
    WORKER_GOES_ON,
};

static enum worker_end take_batch(struct agent *agent, struct cursor packed, struct error *error)
{
    struct running_worker *worker = &agent->worker;
    Virtprof__Batch *batch = packed.size <= FRAME_UNPACKED_LIMIT
                                 ? virtprof__batch__unpack(NULL, packed.size, packed.bytes)
                                 : NULL;
    enum worker_end end = WORKER_HAS_FAILED;

    if (is_next_batch(agent, batch)) {
        worker->samples_delivered += batch_sample_count(batch);
        worker->losses_delivered += count_losses(batch);
        agent->failures_in_a_row = 0;
        agent->progress.processes = worker->status->processes;
        agent->progress.processes_ever = worker->status->processes_ever;
        end = !pass_on(agent, batch, error) ? RUN_HAS_FAILED
              : agent->is_over              ? RUN_IS_OVER
                                            : WORKER_GOES_ON;
    }
    virtprof__batch__free_unpacked(batch, NULL);
    return end;
}

static enum worker_end follow_worker(struct agent *agent, const char *note,
                                     struct retirement *retirement, struct error *error)
{
    struct worker_start start = {agent->batch_end, agent->deadline, ""};
    struct wait wait = wait_begin(MINUTE, "the agent's worker");
    enum worker_end end = WORKER_GOES_ON;
    struct message message;

    snprintf(start.note, sizeof(start.note), "%s", note ?: "");
    channel_send(&agent->worker.child.channel, WORKER_START, &start, sizeof(start), -1, &wait);
    while (end == WORKER_GOES_ON && agent_hear_worker(agent, &message)) {
        if (message.type == WORKER_BATCH) {
            end = take_batch(agent, message.body, error);
        } else if (message.type == WORKER_RETIRED) {
            MESSAGE_READ(&message.body, retirement);
            buffer_append(&agent->handover, message.body.bytes + message.body.at,
                          cursor_left(&message.body));
            end = WORKER_HAS_RETIRED;
        } else if (agent->launch && !launch_release(agent->launch, error)) {
            end = RUN_HAS_FAILED;
        }
    }
    return end == WORKER_GOES_ON ? WORKER_HAS_FAILED : end;
}

/* Those that the worker had counted, or as many as came at the rate before. */
static uint64_t estimate_losses(const struct agent *agent, int64_t end)
{
    const struct running_worker *worker = &agent->worker;
    struct batcher_counts counts = worker->status->counts;
    uint64_t known = MIN(counts.samples - worker->samples_delivered, UINT32_MAX);
    int64_t known_until = MIN(MAX(counts.latest_time, agent->batch_end), end);
    double rate = (double)(agent->batch_samples + known) /
                  (double)MAX(known_until - agent->batch_start, 100 * MILLISECOND);

    return known + MIN(counts.lost - worker->losses_delivered, UINT32_MAX) +
           (uint64_t)(rate * (double)MAX(end - known_until, 0));
}

/* A batch of the supervisor's own stands for the one that the worker had open. */
static bool account_for_failure(struct agent *agent, struct error *error)
{
    int64_t end = MAX(MIN(clock_monotonic(), agent->deadline), agent->batch_end);
    AUTO(batch_writer)
    struct batch_writer *writer =
        batch_writer_new(&agent->machine_info.message, agent->batch_number + 1);
    Virtprof__Sampling sampling = sampler_plan_describe(fallback_chain_current(&agent->chain));
    size_t skipped = agent->blame.skipped.count;

    sampling.user_only = agent->worker.is_user_only;
    sampling.off_cpu = agent->options->sampling.off_cpu;
    agent->progress.processes_ever =
        MAX(agent->progress.processes_ever, agent->worker.status->processes_ever);
    batch_writer_begin(writer, agent->batch_end);
    batch_writer_lose(writer, VIRTPROF__CAUSE__CAUSE_WORKER_FAILED, estimate_losses(agent, end));

    AUTO_FREE char *account = agent_dismiss_worker(agent);

    log_warning("%s; its open batch is lost", account);
    batch_writer_note(writer, end, account);
    agent->failures_in_a_row += agent->blame.skipped.count == skipped;

    Virtprof__Batch *batch =
        batch_writer_close(writer, &sampling, end, clock_wall() - clock_monotonic());

    batch->is_last = agent->is_stopping || end >= agent->deadline;
    batch->next_duration_ns = batch->is_last ? 0 : agent->options->interval;
    if (!pass_on(agent, batch, error))
        return false;
    return agent->failures_in_a_row < FAILURES_IN_A_ROW ||
           error_set(error, "%s, %d times in a row", account, FAILURES_IN_A_ROW);
}

/* Gives a note for the new worker's first batch, or NULL. The caller frees it. */
static bool replace_worker(struct agent *agent, struct retirement retirement, char **note,
                           struct error *error)
{
    bool has_paused = retirement.cause == RETIRED_FOR_PAUSE;
    size_t plan = agent->chain.current;

    agent_end_worker(agent, WORKER_EXIT_PATIENCE);
    if (retirement.cause == RETIRED_FOR_DEAD_PMU && fallback_chain_has_next(&agent->chain))
        fallback_chain_advance(&agent->chain, DEAD_PMU);
    /* It may be on another host now, with a PMU that is gone, new, or of another kind. */
    if ((has_paused && !agent_plan(agent, error)) || !agent_start_best_worker(agent, NULL, error))
        return false;
    buffer_release(&agent->handover);

    const struct sampler_plan *chosen = fallback_chain_current(&agent->chain);

    if (has_paused) {
        *note = text_format("time jumped by about %.0f s, as after a pause, restore or migration; "
                            "probed again, and chose the %s sampler",
                            (double)retirement.jump / SECOND, chosen->name);
        log_note("%s", *note);
    } else if (agent->chain.current != plan) {
        *note = text_format("moved to the %s sampler, because %s", chosen->name, chosen->reason);
        announce(agent);
    }
    return true;
}

bool agent_run(struct agent *agent, const struct agent_sink *sink, struct error *error)
{
    AUTO_FREE char *note = NULL;

    agent->sink = sink;
    agent->began = agent->batch_start = agent->batch_end = clock_monotonic();
    if (agent->options->duration)
        agent->deadline = agent->began + agent->options->duration;
    announce(agent);
    for (;;) {
        struct retirement retirement = {RETIRED_TO_REOPEN, 0};
        enum worker_end end = follow_worker(agent, note, &retirement, error);

        if (end == RUN_HAS_FAILED ||
            (end == WORKER_HAS_FAILED && !account_for_failure(agent, error)))
            break;
        if (agent->is_over && !agent->has_lost_broker) {
            agent_end_worker(agent, WORKER_EXIT_PATIENCE);
            return true;
        }
        if (agent->has_lost_broker) {
            error_set(error, "the agent's broker has ended, so the run has too");
            break;
        }
        free(TAKE(note));
        if (!replace_worker(agent, retirement, &note, error))
            break;
    }
    agent_end_worker(agent, 0);
    return false;
}
