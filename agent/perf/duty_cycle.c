#include "agent/perf/duty_cycle.h"

#include "common/random.h"

#include <linux/perf_event.h>
#include <poll.h>
#include <sys/ioctl.h>

/* By the time that a thread runs between two switches. Its events are part of the first. */
#define SLICE_TO_ENTER (25 * MICROSECOND)
#define SLICE_TO_LEAVE (100 * MICROSECOND)
#define SWITCHES_TO_JUDGE 1000
#define RUN_TO_LEAVE SECOND
#define THREAD_LIMIT 64

#define FIRST_LOOK_INTERVAL (50 * MILLISECOND)
#define LONGEST_LOOK_INTERVAL (2 * SECOND)
#define SHORTEST_WINDOW (2 * MILLISECOND)
#define WINDOW_IN_TOGGLES 10 /* so that switching many events on and off stays a small part */
#define DECAY 0.98           /* of the sums, at each window */

struct switch_count {
    double time, switches;
};

struct windowed_thread {
    pid_t pid, tid;
    ARRAY(int) events;
    struct task_schedule judged, last; /* at the last choice, and at the last window's edge */

    struct switch_count inside, overall;
    double peak_sum; /* of each window's switches times their rate */
    double weight;   /* in the last window */
};

struct duty_cycle {
    const struct process_table *processes;
    int64_t period, tick_cost;
    struct map threads;  /* by tid */
    struct map by_event; /* the same, by the id that its samples have */
    int64_t next_look, look_interval, next_change, change_interval;
    int64_t next_window, last_end;
    uint64_t random_state;
};

struct duty_cycle *duty_cycle_new(const struct process_table *processes, int64_t period,
                                  int64_t tick_cost)
{
    struct duty_cycle *cycle = NEW(struct duty_cycle);

    *cycle = (struct duty_cycle){processes, period, tick_cost, .look_interval = FIRST_LOOK_INTERVAL,
                                 .change_interval = FIRST_LOOK_INTERVAL};
    return cycle;
}

static void windowed_thread_free(struct windowed_thread *thread)
{
    ARRAY_RELEASE(&thread->events);
    free(thread);
}

void duty_cycle_free(struct duty_cycle *cycle)
{
    if (!cycle)
        return;
    MAP_EACH (entry, &cycle->threads)
        windowed_thread_free(entry->value);
    map_release(&cycle->threads);
    map_release(&cycle->by_event);
    free(cycle);
}

void duty_cycle_set_period(struct duty_cycle *cycle, int64_t period)
{
    cycle->period = period;
}

bool duty_cycle_has_thread(const struct duty_cycle *cycle, pid_t tid)
{
    return cycle && map_get(&cycle->threads, tid);
}

double duty_cycle_weigh(const struct duty_cycle *cycle, uint64_t event_id)
{
    const struct windowed_thread *thread = cycle ? map_get(&cycle->by_event, event_id) : NULL;

    return thread ? thread->weight : 1;
}

static uint64_t id_of(int event)
{
    uint64_t id = 0;

    ioctl(event, PERF_EVENT_IOC_ID, &id);
    return id;
}

void duty_cycle_add_event(struct duty_cycle *cycle, pid_t tid, int event)
{
    struct windowed_thread *thread = map_get(&cycle->threads, tid);

    ioctl(event, PERF_EVENT_IOC_DISABLE, 0);
    ARRAY_PUSH(&thread->events, event);
    map_put(&cycle->by_event, id_of(event), thread);
}

void duty_cycle_forget_event(struct duty_cycle *cycle, int event)
{
    struct windowed_thread *thread =
        cycle && cycle->by_event.count ? map_remove(&cycle->by_event, id_of(event)) : NULL;

    for (size_t i = 0; thread && i < thread->events.count; i++)
        if (thread->events.items[i] == event)
            thread->events.items[i] = thread->events.items[--thread->events.count];
}

static int64_t mean_slice(const struct task_schedule *before, const struct task_schedule *after)
{
    return (after->run - before->run) / (int64_t)MAX(after->timeslices - before->timeslices, 1);
}

/* Only a thread that was sampled is looked at, which keeps the cost in step with the samples. */
static bool should_enter(struct thread *thread)
{
    struct thread_account *account = &thread->account;
    struct task_schedule before = account->judged, now;

    if (thread->ended || (before.timeslices && !account->is_unjudged) ||
        !task_read_schedule(thread->process->pid, thread->tid, &now))
        return false;
    account->is_unjudged = false;
    if (before.timeslices && now.timeslices - before.timeslices < SWITCHES_TO_JUDGE &&
        now.run - before.run < SWITCHES_TO_JUDGE * SLICE_TO_ENTER)
        return false;
    account->judged = now;
    return before.timeslices && mean_slice(&before, &now) < SLICE_TO_ENTER;
}

static bool should_leave(struct windowed_thread *thread)
{
    struct task_schedule before = thread->judged;

    if (thread->last.run - before.run < RUN_TO_LEAVE)
        return false;
    thread->judged = thread->last;
    return mean_slice(&before, &thread->last) > SLICE_TO_LEAVE;
}

static bool add_threads(struct duty_cycle *cycle)
{
    size_t before = cycle->threads.count;

    THREAD_EACH (thread, cycle->processes) {
        if (cycle->threads.count < THREAD_LIMIT && !map_get(&cycle->threads, thread->tid) &&
            should_enter(thread)) {
            struct windowed_thread added = {thread->process->pid, thread->tid,
                                            .judged = thread->account.judged,
                                            .last = thread->account.judged};

            map_put(&cycle->threads, thread->tid, duplicate(&added, sizeof(added)));
        }
    }
    return cycle->threads.count > before;
}

/* One that has ended may have left its windows to children. */
static bool drop_threads(struct duty_cycle *cycle)
{
    AUTO(array) pid_list dropped = {0};

    MAP_EACH (entry, &cycle->threads) {
        struct windowed_thread *thread = entry->value;
        const struct process *process = process_table_find(cycle->processes, thread->pid);
        const struct thread *known = process ? map_get(&process->threads, thread->tid) : NULL;

        if (!known || known->ended || should_leave(thread))
            ARRAY_PUSH(&dropped, thread->tid);
    }
    ARRAY_EACH (tid, &dropped) {
        struct windowed_thread *thread = map_remove(&cycle->threads, *tid);

        ARRAY_EACH (event, &thread->events)
            map_remove(&cycle->by_event, id_of(*event));
        windowed_thread_free(thread);
    }
    return dropped.count;
}

bool duty_cycle_choose_threads(struct duty_cycle *cycle)
{
    int64_t now = clock_monotonic();

    if (now < MAX(cycle->next_look, cycle->next_change))
        return false;
    cycle->next_look = now + cycle->look_interval;
    cycle->look_interval = MIN(cycle->look_interval * 5 / 4, LONGEST_LOOK_INTERVAL);

    bool has_dropped = drop_threads(cycle);

    if (!add_threads(cycle) && !has_dropped)
        return false;
    /* Opening every event again leaves a gap, so it happens ever more rarely. */
    cycle->next_change = now + cycle->change_interval;
    cycle->change_interval = MIN(2 * cycle->change_interval, MINUTE);
    cycle->last_end = 0;
    return true;
}

static void toggle(const struct duty_cycle *cycle, unsigned long request)
{
    MAP_EACH (entry, &cycle->threads)
        ARRAY_EACH (event, &((struct windowed_thread *)entry->value)->events)
            ioctl(*event, request, 0);
}

static double switches_since_last(struct windowed_thread *thread)
{
    uint64_t before = thread->last.timeslices;

    task_read_schedule(thread->pid, thread->tid, &thread->last);
    return (double)(thread->last.timeslices - before);
}

static void add_decayed(struct switch_count *sum, double time, double switches)
{
    *sum = (struct switch_count){sum->time * DECAY + time, sum->switches * DECAY + switches};
}

/*
 * A window stands for the whole cycle. But the events slow a thread while it switches, so then it
 * stands for more: for as many switches as there were overall. A window is weighed between the two
 * by how near it comes to the rate of those in which the thread did little else.
 */
static void weigh_window(const struct duty_cycle *cycle, struct windowed_thread *thread,
                         struct switch_count window, struct switch_count whole)
{
    double in_ticks = (double)(cycle->tick_cost * DUTY_CYCLE_SPEEDUP) / (double)cycle->period;
    double rate = window.switches / window.time;

    add_decayed(&thread->inside, window.time, window.switches);
    add_decayed(&thread->overall, whole.time, whole.switches);
    thread->peak_sum = thread->peak_sum * DECAY + window.switches * rate;

    double by_time = thread->overall.time / thread->inside.time;
    double by_switches =
        thread->overall.switches / MAX(thread->inside.switches, 1) * (1 - MIN(in_ticks, 0.5));
    double nearness = rate ? MIN(rate * thread->inside.switches / thread->peak_sum, 1) : 0;

    thread->weight = (by_time + nearness * MAX(by_switches - by_time, 0)) / DUTY_CYCLE_SPEEDUP;
}

int64_t duty_cycle_run(struct duty_cycle *cycle)
{
    AUTO(array) ARRAY(double) outside = {0};
    size_t place = 0;

    if (!cycle->threads.count)
        return MAX(cycle->next_look, cycle->next_change);
    if (clock_monotonic() < cycle->next_window)
        return cycle->next_window;
    MAP_EACH (entry, &cycle->threads)
        ARRAY_PUSH(&outside, switches_since_last(entry->value));

    int64_t start = clock_monotonic();

    toggle(cycle, PERF_EVENT_IOC_ENABLE);

    int64_t toggling = clock_monotonic() - start;
    int64_t wanted = MAX(MAX(SHORTEST_WINDOW, 2 * cycle->period), WINDOW_IN_TOGGLES * toggling);
    struct timespec pause = clock_timespec(wanted);

    ppoll(NULL, 0, &pause, NULL);

    int64_t closing = clock_monotonic();

    toggle(cycle, PERF_EVENT_IOC_DISABLE);

    int64_t end = clock_monotonic(), length = (closing + end - toggling) / 2 - start;
    int64_t whole = cycle->last_end ? end - cycle->last_end : length;

    MAP_EACH (entry, &cycle->threads) {
        double inside = switches_since_last(entry->value), before = outside.items[place++];

        weigh_window(cycle, entry->value, (struct switch_count){(double)length, inside},
                     (struct switch_count){(double)whole, inside + (cycle->last_end ? before : 0)});
    }
    cycle->last_end = end;

    double gap =
        (double)wanted * (DUTY_CYCLE_SPEEDUP - 1) * (0.5 + random_fraction(&cycle->random_state));

    return cycle->next_window = end + (int64_t)gap;
}
