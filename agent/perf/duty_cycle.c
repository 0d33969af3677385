#include "agent/perf/duty_cycle.h"

#include "agent/perf/perf_sampler.h"
#include "common/random.h"
#include "probe/assessment.h"

#include <linux/perf_event.h>
#include <poll.h>
#include <sys/ioctl.h>

/* By the time that a thread runs between two switches. Its events are part of the first. */
#define SLICE_TO_ENTER (25 * MICROSECOND)
#define SLICE_TO_LEAVE (100 * MICROSECOND)
#define SWITCHES_TO_JUDGE 1000
#define TIME_TO_LEAVE (2 * SECOND)
/* By the births in a sampling period, each of which loses half a period or its whole life. */
#define BIRTHS_TO_ENTER 0.2
#define BIRTHS_TO_LEAVE 0.05
#define BIRTHS_TO_JUDGE 10
#define BIRTHS_IN_A_BURST 200 /* which is left alone, unless it is twice as fast as that */
#define THREAD_LIMIT 64

#define PERIOD_IN_A_WINDOW (125 * MICROSECOND)
#define LEAST_SPEEDUP 4
#define GREATEST_SPEEDUP 64

#define FIRST_LOOK_INTERVAL (20 * MILLISECOND)
#define LONGEST_LOOK_INTERVAL (2 * SECOND)
#define SHORTEST_WINDOW (2 * MILLISECOND)
#define WINDOW_IN_TOGGLES 10 /* so that switching many events on and off stays a small part */
#define WEIGHT_LIMIT 8       /* what windows keep missing is better shown as unsampled */
#define DECAY 0.98           /* of the sums, at each window */

struct switch_count {
    double time, switches;
};

struct windowed_event {
    int fd, always_on;
    uint64_t ran, ran_overall; /* by their last readings: of the thread, and all that it made */
};

struct windowed_thread {
    pid_t pid, tid;
    ARRAY(struct windowed_event) events;
    struct task_schedule last; /* at the last window's edge */
    bool forks;

    struct switch_count inside, overall;
    double switches_outside; /* before the last window */
    double peak_sum;         /* of each window's switches times their rate */
    double weight;           /* in the last window */
};

struct duty_cycle {
    const struct process_table *processes;
    int64_t period, tick_cost;
    bool is_guest;
    struct map threads;  /* by tid */
    struct map by_event; /* the same, by the id that its samples have */
    int64_t next_look, look_interval, next_change, change_interval;
    int64_t next_window;
    uint64_t random_state;
};

struct duty_cycle *duty_cycle_new(const struct process_table *processes, int64_t period,
                                  bool is_guest)
{
    if (period < LEAST_SPEEDUP * PERIOD_IN_A_WINDOW * 9 / 10)
        return NULL;

    struct duty_cycle *cycle = NEW(struct duty_cycle);

    *cycle = (struct duty_cycle){processes,
                                 period,
                                 timer_sample_cost(),
                                 is_guest,
                                 .look_interval = FIRST_LOOK_INTERVAL,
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

static int64_t speedup(const struct duty_cycle *cycle)
{
    return MIN(MAX(cycle->period / PERIOD_IN_A_WINDOW, LEAST_SPEEDUP), GREATEST_SPEEDUP);
}

int64_t duty_cycle_window_period(const struct duty_cycle *cycle)
{
    return cycle->period / speedup(cycle);
}

bool duty_cycle_has_thread(const struct duty_cycle *cycle, pid_t tid)
{
    return cycle && map_get(&cycle->threads, tid);
}

/* A thread ends with half a period gone by, on average, so its first sample stands for that too. */
double duty_cycle_weigh(const struct duty_cycle *cycle, uint64_t event_id, bool is_threads_first)
{
    const struct windowed_thread *thread = cycle ? map_get(&cycle->by_event, event_id) : NULL;

    return thread ? thread->weight * (is_threads_first ? 1.5 : 1) : 1;
}

static uint64_t id_of(int event)
{
    uint64_t id = 0;

    ioctl(event, PERF_EVENT_IOC_ID, &id);
    return id;
}

void duty_cycle_add_event(struct duty_cycle *cycle, pid_t tid, int event, int always_on)
{
    struct windowed_thread *thread = map_get(&cycle->threads, tid);

    ioctl(event, PERF_EVENT_IOC_DISABLE, 0);
    ARRAY_PUSH(&thread->events,
               (struct windowed_event){event, always_on, event_read(event).running, 0});
    map_put(&cycle->by_event, id_of(event), thread);
}

void duty_cycle_forget_event(struct duty_cycle *cycle, int event)
{
    struct windowed_thread *thread =
        cycle && cycle->by_event.count ? map_remove(&cycle->by_event, id_of(event)) : NULL;

    for (size_t i = 0; thread && i < thread->events.count; i++)
        if (thread->events.items[i].fd == event)
            thread->events.items[i] = thread->events.items[--thread->events.count];
}

static int64_t mean_slice(const struct task_schedule *before, const struct task_schedule *after)
{
    return (after->run - before->run) / (int64_t)MAX(after->timeslices - before->timeslices, 1);
}

/* Only a thread that was sampled is looked at, which keeps the cost in step with the samples. */
static bool switches_constantly(struct thread *thread)
{
    struct thread_account *account = &thread->account;
    struct task_schedule before = account->judged, now;

    if ((before.timeslices && !account->is_unjudged) ||
        !task_read_schedule(thread->process->pid, thread->tid, &now))
        return false;
    account->is_unjudged = false;
    if (before.timeslices && now.timeslices - before.timeslices < SWITCHES_TO_JUDGE &&
        now.run - before.run < SWITCHES_TO_JUDGE * SLICE_TO_ENTER)
        return false;
    account->judged = now;
    return before.timeslices && mean_slice(&before, &now) < SLICE_TO_ENTER;
}

static double births_in_a_period(const struct duty_cycle *cycle,
                                 const struct thread_account *account, int64_t now)
{
    return (double)account->births * (double)cycle->period /
           (double)MAX(now - account->births_since, 1);
}

static void count_births_anew(struct thread_account *account, int64_t now)
{
    account->births = 0;
    account->births_since = now;
}

static bool forks_constantly(const struct duty_cycle *cycle, struct thread_account *account,
                             int64_t now)
{
    double rate = births_in_a_period(cycle, account, now);

    if (account->births < BIRTHS_TO_JUDGE)
        return false;
    if (rate <= BIRTHS_TO_ENTER)
        count_births_anew(account, now);
    return rate > 2 * BIRTHS_TO_ENTER || account->births >= BIRTHS_IN_A_BURST;
}

static void add_thread(struct duty_cycle *cycle, struct thread *thread, bool forks, int64_t now)
{
    struct windowed_thread added = {thread->process->pid, thread->tid, .forks = forks};

    task_read_schedule(added.pid, added.tid, &added.last);
    thread->account.judged = added.last;
    count_births_anew(&thread->account, now);
    map_put(&cycle->threads, thread->tid, duplicate(&added, sizeof(added)));
}

static bool add_threads(struct duty_cycle *cycle, int64_t now)
{
    size_t before = cycle->threads.count;

    THREAD_EACH (thread, cycle->processes) {
        if (thread->ended || cycle->threads.count == THREAD_LIMIT ||
            map_get(&cycle->threads, thread->tid))
            continue;

        bool forks = forks_constantly(cycle, &thread->account, now);

        if (forks || (cycle->is_guest && switches_constantly(thread)))
            add_thread(cycle, thread, forks, now);
    }
    return cycle->threads.count > before;
}

static bool has_calmed(const struct duty_cycle *cycle, const struct windowed_thread *windowed,
                       struct thread_account *account, int64_t now)
{
    struct task_schedule before = account->judged;
    double births = births_in_a_period(cycle, account, now);

    if (now - account->births_since < TIME_TO_LEAVE)
        return false;
    account->judged = windowed->last;
    count_births_anew(account, now);
    return births < BIRTHS_TO_LEAVE &&
           (windowed->last.timeslices - before.timeslices < SWITCHES_TO_JUDGE ||
            mean_slice(&before, &windowed->last) > SLICE_TO_LEAVE);
}

/* One that has ended may have left its windows to children. */
static bool drop_threads(struct duty_cycle *cycle, int64_t now)
{
    AUTO(array) pid_list dropped = {0};

    MAP_EACH (entry, &cycle->threads) {
        struct windowed_thread *thread = entry->value;
        const struct process *process = process_table_find(cycle->processes, thread->pid);
        struct thread *known = process ? map_get(&process->threads, thread->tid) : NULL;

        if (!known || known->ended || has_calmed(cycle, thread, &known->account, now))
            ARRAY_PUSH(&dropped, thread->tid);
    }
    ARRAY_EACH (tid, &dropped) {
        struct windowed_thread *thread = map_remove(&cycle->threads, *tid);

        ARRAY_EACH (event, &thread->events)
            map_remove(&cycle->by_event, id_of(event->fd));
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

    bool has_dropped = drop_threads(cycle, now);

    if (!add_threads(cycle, now) && !has_dropped)
        return false;
    /* Opening every event again leaves a gap, so it happens ever more rarely. */
    cycle->next_change = now + cycle->change_interval;
    cycle->change_interval = MIN(2 * cycle->change_interval, MINUTE);
    return true;
}

static void toggle(const struct duty_cycle *cycle, unsigned long request)
{
    MAP_EACH (entry, &cycle->threads)
        ARRAY_EACH (event, &((struct windowed_thread *)entry->value)->events)
            ioctl(event->fd, request, 0);
}

static double switches_since_last(struct windowed_thread *thread)
{
    uint64_t before = thread->last.timeslices;

    task_read_schedule(thread->pid, thread->tid, &thread->last);
    return (double)(thread->last.timeslices - before);
}

static void add_running_times(struct windowed_thread *thread, struct switch_count *window,
                              struct switch_count *whole)
{
    ARRAY_EACH (event, &thread->events) {
        uint64_t ran = MAX(event_read(event->fd).running, event->ran);
        uint64_t overall = MAX(event_read(event->always_on).running, event->ran_overall);

        window->time += (double)(ran - event->ran);
        whole->time += (double)(overall - event->ran_overall);
        event->ran = ran;
        event->ran_overall = overall;
    }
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
    double in_ticks = (double)cycle->tick_cost / (double)duty_cycle_window_period(cycle);
    double rate = window.switches / MAX(window.time, 1);

    add_decayed(&thread->inside, window.time, window.switches);
    add_decayed(&thread->overall, whole.time, whole.switches);
    thread->peak_sum = thread->peak_sum * DECAY + window.switches * rate;

    double by_time = thread->overall.time / MAX(thread->inside.time, 1);
    double by_switches =
        thread->overall.switches / MAX(thread->inside.switches, 1) * (1 - MIN(in_ticks, 0.5));
    double nearness =
        rate && !thread->forks ? MIN(rate * thread->inside.switches / thread->peak_sum, 1) : 0;

    thread->weight =
        MIN((by_time + nearness * MAX(by_switches - by_time, 0)) / (double)speedup(cycle),
            WEIGHT_LIMIT);
}

int64_t duty_cycle_run(struct duty_cycle *cycle, struct design_effect *effect)
{
    if (!cycle->threads.count)
        return MAX(cycle->next_look, cycle->next_change);
    if (clock_monotonic() < cycle->next_window)
        return cycle->next_window;
    MAP_EACH (entry, &cycle->threads)
        ((struct windowed_thread *)entry->value)->switches_outside =
            switches_since_last(entry->value);

    int64_t start = clock_monotonic();

    toggle(cycle, PERF_EVENT_IOC_ENABLE);

    int64_t toggling = clock_monotonic() - start;
    int64_t wanted = MAX(MAX(SHORTEST_WINDOW, 10 * duty_cycle_window_period(cycle)),
                         WINDOW_IN_TOGGLES * toggling);
    struct timespec pause = clock_timespec(wanted);
    double weighed_time = 0;

    ppoll(NULL, 0, &pause, NULL);
    toggle(cycle, PERF_EVENT_IOC_DISABLE);
    MAP_EACH (entry, &cycle->threads) {
        struct windowed_thread *thread = entry->value;
        struct switch_count window = {.switches = switches_since_last(thread)};
        struct switch_count whole = {.switches = window.switches + thread->switches_outside};

        add_running_times(thread, &window, &whole);
        weigh_window(cycle, thread, window, whole);
        weighed_time += window.time * thread->weight;
    }
    design_effect_add_window(effect, weighed_time / (double)duty_cycle_window_period(cycle));

    double gap = (double)wanted * (double)(speedup(cycle) - 1) *
                 (0.5 + random_fraction(&cycle->random_state));

    return cycle->next_window = clock_monotonic() + (int64_t)gap;
}
