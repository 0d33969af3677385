#include "agent/worker_watch.h"

#include "common/log.h"
#include "common/shutdown.h"
#include "common/text.h"

/* In ticks. */
#define STUCK_IN_A_READ 8
#define STUCK_AFTER_A_SIGNAL 8
#define STUCK_AFTER_THE_END 40
#define STUCK 120

/* Damage to memory may show long after the input that did it. */
#define SUSPICIONS_FOR_BLAME 3
#define BLAME_LIMIT 4096

bool worker_watch_sees_hang(struct worker_watch *watch, pid_t pid,
                            const volatile struct worker_status *status, bool is_run_over)
{
    struct task_schedule schedule = {0};
    struct task_status task = {0};
    uint64_t steps = status->input.steps;

    if (clock_monotonic() < watch->next_tick)
        return false;
    watch->next_tick = clock_monotonic() + WATCH_TICK;
    task_read_schedule(pid, pid, &schedule);
    task_read_status(pid, pid, &task);

    /* No file is to blame where a signal or a debugger has stopped it. */
    bool is_stopped = task.state == 'T' || task.state == 't';
    bool has_slept = task.state != 'R' && !is_stopped && schedule.timeslices == watch->timeslices;

    if (watch->steps && steps != watch->steps && task.state == 'R')
        shutdown_note_progress();
    watch->ticks_without_step = steps == watch->steps ? watch->ticks_without_step + 1 : 0;
    watch->ticks_asleep = steps == watch->steps && has_slept ? watch->ticks_asleep + 1 : 0;
    watch->steps = steps;
    watch->timeslices = schedule.timeslices;
    if (watch->ticks_without_step == WAIT_REPORTED_AFTER / WATCH_TICK)
        log_warning("still waiting for the agent's worker, process %d", pid);
    return (status->input.is_in_use && watch->ticks_asleep >= STUCK_IN_A_READ) ||
           watch->ticks_without_step >= (shutdown_deadline() < INT64_MAX ? STUCK_AFTER_A_SIGNAL
                                         : is_run_over                   ? STUCK_AFTER_THE_END
                                                                         : STUCK);
}

char *worker_blame_input(struct worker_blame *blame, const volatile struct worker_status *status)
{
    struct current_input input = status->input;
    uintptr_t suspicions = (uintptr_t)map_get(&blame->suspicions, input.key) + 1;

    if (!input.key || map_get(&blame->skipped, input.key) || blame->suspicions.count >= BLAME_LIMIT)
        return NULL;
    map_put(&blame->suspicions, input.key, (void *)suspicions);
    if (!input.is_in_use && suspicions < SUSPICIONS_FOR_BLAME)
        return NULL;
    map_put(&blame->skipped, input.key, blame);
    return text_format("%.*s", (int)sizeof(input.name), input.name);
}

void worker_blame_release(struct worker_blame *blame)
{
    map_release(&blame->suspicions);
    map_release(&blame->skipped);
}
