/* Setting a worker up. main_loop.c has what follows. */
#include "agent/worker/main_loop.h"

#include "agent/target/vmm.h"
#include "agent/worker/handover.h"
#include "common/process/sandbox.h"

#include <errno.h>
#include <unistd.h>

void worker_send(struct worker *worker, enum worker_message type, const void *bytes, size_t size)
{
    if (!channel_send(worker->supervisor, type, bytes, size, -1, NULL))
        _exit(EXIT_FAILURE);
}

static void note_stall(void *context, const char *text)
{
    struct worker *worker = context;

    worker->stall = STALL_GOES_ON;
    batcher_note(worker->batcher, "%s", text);
}

static void build_parts(struct worker *worker)
{
    struct worker_job *job = worker->job;
    const struct agent_options *options = job->options;
    struct module_cache *modules = module_cache_new();
    struct stack_walker *walker = stack_walker_new(modules);

    worker->batcher = batcher_new(modules, job->described, job->first_batch, &job->status->counts);
    worker->processes = (struct process_table){
        .selection = &options->targets,
        .modules = modules,
        .cpu_accounts = cpu_accounts_new(options->targets.all),
        .runtimes = sampler_control_runtimes(&worker->control, modules),
        .young_from = UINT64_MAX,
        .label_interval = options->interval,
        .watcher = sampler_control_watcher(&worker->control),
    };
    worker->control.request = job->request;
    worker->control.plan = *job->plan;
    worker->control.setting = (struct sampler_setting){
        .machine = job->machine,
        .processes = &worker->processes,
        .walker = walker,
        .batcher = worker->batcher,
        .supervisor = worker->supervisor,
        .may_read_stacks = !options->is_continuous || options->sampling.off_cpu,
    };
    if (worker->control.setting.may_read_stacks)
        stack_walker_allow_reading_stacks(walker);
    if (options->is_continuous)
        worker->proc_notify = proc_notify_new();
    worker->processes.is_told_of_moves = worker->proc_notify;
    if (options->sampling.off_cpu)
        worker->control.setting.waits =
            offcpu_new(&worker->processes, walker, worker->batcher, options->max_overhead / 100);
    job->broker.on_stall = note_stall;
    job->broker.context = worker;
    worker->ancestor.channel = channel_over(worker->supervisor->fd);
    job->broker.ancestor = options->targets.command ? &worker->ancestor : NULL;
    broker_connect(&job->broker);
    input_watch(&job->status->input, job->skipped_inputs);
}

static bool adopt_command(struct worker *worker, struct error *error)
{
    struct process *process =
        process_table_adopt(&worker->processes, worker->job->held_command, error);

    if (process)
        process->is_held = true;
    return process;
}

/* Refusals are warnings while some target is left. Otherwise the last of them is the error. */
static bool adopt_running(struct process_table *table, const pid_list *found, struct error *error)
{
    struct error attempt;
    pid_t refused = 0;

    error_set(error, "the targets ended before they could be profiled");
    ARRAY_EACH (pid, found) {
        if (process_table_find(table, *pid) || process_table_adopt(table, *pid, &attempt) ||
            attempt.code == ESRCH)
            continue;
        if (refused)
            process_table_refuse(table, refused, error);
        refused = *pid;
        *error = attempt;
    }
    if (!table->total_count && (refused || !selection_is_live(table->selection)))
        return false;
    if (refused)
        process_table_refuse(table, refused, error);
    /* What started before the events were open has inherited nothing, and no record told of it. */
    if (found->count || selection_is_live(table->selection))
        process_table_search(table);
    return true;
}

static bool attach(struct worker *worker, struct error *error)
{
    const struct worker_job *job = worker->job;
    struct process_table *table = &worker->processes;

    sampler_control_set_unattended(&worker->control, true);
    if (!job->first_targets) {
        handover_take_over(table, job->handover);
        table->total_count = MAX(table->total_count, job->processes_before);
        worker->refusals_noted = table->refusal_count;
        return true;
    }
    table->unmatched = selection_unmatched(table->selection, job->first_targets);
    if ((job->held_command && !adopt_command(worker, error)) ||
        !adopt_running(table, job->first_targets, error))
        return false;
    if (job->first_targets->count || job->held_command)
        selection_warn_of_unmatched(&table->unmatched);
    return true;
}

static bool open_sampler(struct worker *worker, struct error *error)
{
    const pid_list *targets = worker->job->first_targets;
    AUTO(array) pid_list found = {0};

    if (!targets)
        broker_read_pids(broker_ask((struct broker_call){.request = REQUEST_FIND}).body, &found);
    return sampler_control_open(&worker->control, targets ?: &found, error);
}

void worker_run(void *job, struct channel *supervisor)
{
    struct worker worker = {.job = job, .supervisor = supervisor, .stall = STALL_GOES_ON};
    struct error error = {0};
    struct worker_start start;
    struct message answer;

    worker.options = worker.job->options;
    worker.status = worker.job->status;
    if (kvm_is_loaded())
        vmm_expect_kvm();
    build_parts(&worker);
    if (!open_sampler(&worker, &error)) {
        worker_send(&worker, WORKER_CANNOT_OPEN, &error, sizeof(error));
        return;
    }
    if (worker.options->max_overhead && worker.control.plan.kind == SAMPLER_TIMER)
        worker.sample_cost = timer_sample_cost();
    broker_enter_sandbox(SANDBOX_PERF_EVENTS);
    if (!attach(&worker, &error)) {
        worker_send(&worker, WORKER_CANNOT_ATTACH, &error, sizeof(error));
        return;
    }
    worker.status->processes_ever = worker.processes.total_count;
    if (worker.control.setting.waits)
        offcpu_note_clocks(worker.control.setting.waits);
    worker.offsets = clock_offsets_read(); /* before the user is told that sampling has begun */
    worker_send(&worker, WORKER_READY, &worker.control.sampler->is_user_only, 1);
    if (channel_receive(supervisor, INT64_MAX, &answer) == CHANNEL_MESSAGE &&
        MESSAGE_READ(&answer.body, &start))
        worker_sample(&worker, &start);
}
