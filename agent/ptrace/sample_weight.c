#include "agent/ptrace/sample_weight.h"

#define WEIGHT_MEMORY 8       /* samples */
#define POOLED_AFTER 8        /* periods without a sample */
#define POOLED_WEIGHT_LIMIT 3 /* times the gap between rounds */

/*
 * A sample's weight is the CPU time between samples, but averaged: what follows a long gap is not
 * at a random place, and must not get all of it. The rest is owed, and paid off by later samples.
 */
static int64_t weigh(struct cpu_usage *usage, int64_t run)
{
    /* After an exec, another thread's clock may have taken the place of the first one's. */
    int64_t gap = MAX(run - usage->run, 0);

    usage->run = run;
    usage->memory = MIN(usage->memory + 1, WEIGHT_MEMORY);
    usage->usual_gap += (gap - usage->usual_gap) / usage->memory;
    usage->owed += gap;

    int64_t weight = usage->usual_gap + (usage->owed - usage->usual_gap) / usage->memory;

    weight = MAX(weight, 0);
    usage->owed -= weight;
    return weight;
}

int64_t sample_weight_of_call(struct watched_thread *thread)
{
    int64_t gap = MAX(thread->at_last_stop.run - thread->cpu_usage.run, 0);

    thread->cpu_usage.run = thread->at_last_stop.run;
    return gap;
}

static void move_to_pool(struct shared_usage *pool, struct watched_thread *thread, int64_t run)
{
    pool->run += MAX(run - thread->cpu_usage.run, 0) + thread->cpu_usage.owed;
    thread->cpu_usage = (struct cpu_usage){.run = run};
}

void sample_weight_pool_if_rare(const struct thread_table *threads, struct watched_thread *thread,
                                struct sampling_round round)
{
    struct shared_usage *pool = thread_table_pool(threads, thread->id.pid);

    if (!pool || thread->is_runnable || round.due - thread->sampled_at < POOLED_AFTER * round.gap)
        return;
    thread->is_pooled = true;
    move_to_pool(pool, thread, thread->seen.run);
}

/* What the limit holds back is of threads that cannot be caught at all, and stays unsampled. */
int64_t sample_weight(const struct thread_table *threads, struct watched_thread *thread,
                      struct sampling_round round)
{
    struct shared_usage *pool = thread_table_pool(threads, thread->id.pid);
    bool is_pooled = thread->is_pooled && pool;

    thread->is_pooled = false;
    thread->sampled_at = round.due;
    if (!is_pooled)
        return weigh(&thread->cpu_usage, thread->at_last_stop.run);
    move_to_pool(pool, thread, thread->at_last_stop.run);

    int64_t weight = weigh(&pool->cpu_usage, pool->run);

    return MIN(weight, POOLED_WEIGHT_LIMIT * round.gap);
}
