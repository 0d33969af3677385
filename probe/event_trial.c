#include "probe/event_trial.h"

#include "common/clock.h"
#include "common/log.h"
#include "probe/event/generic_events.h"
#include "probe/event/trial.h"
#include "probe/refusal.h"

#include <errno.h>
#include <stdio.h>

#define SAMPLE_SPACING (5 * MILLISECOND)
#define STEADY_COUNT 1000 /* a rare event that came this often in one trial will come again */

/* One PMU's part in a trial. */
struct counting_attempt {
    struct perf_event_attr attr;
    int cpu;
    struct trial_count result;
};

static void no_work(void)
{
}

/* Software events are the kernel's own bookkeeping: one that opens, counts. */
static void run_attempt(const struct event *event, struct counting_attempt *attempt)
{
    struct perf_event_attr *attr = &attempt->attr;
    trial_workload *work = event->is_hardware ? trial_mix : no_work;

    attr->precise_ip = 0; /* refused unless sampling */
    attempt->result = trial_count(attr, attempt->cpu, work);
    if (is_denial(attempt->result.code) && !attr->exclude_kernel && !attr->exclude_user) {
        attr->exclude_kernel = true;
        attempt->result = trial_count(attr, attempt->cpu, work);
    }
}

/* Returns how many: one for each kind of core that has the event. */
static size_t run_attempts(const struct event *event,
                           struct counting_attempt attempts[CORE_KIND_LIMIT])
{
    const struct core_kinds *cores = core_kinds_here();
    size_t count = 0;

    for (size_t i = 0; event->is_hardware && i < cores->count; i++) {
        const struct core_kind *kind = &cores->kinds[i];
        struct counting_attempt *attempt = &attempts[count];

        if (!core_kind_select(kind, event, &attempt->attr))
            continue;
        attempt->result = (struct trial_count){.code = EXDEV};
        for (size_t cpu = 0; cpu < kind->cpus.count && attempt->result.code == EXDEV; cpu++) {
            attempt->cpu = kind->cpus.items[cpu];
            run_attempt(event, attempt);
        }
        count++;
    }
    if (count > 0)
        return count;
    attempts[0] = (struct counting_attempt){.attr = event->attr, .cpu = TRIAL_ANY_CPU};
    run_attempt(event, &attempts[0]);
    return 1;
}

static const char *refusal_cause(const struct event *event, int code)
{
    if (is_denial(code) && event->attr.exclude_user)
        return "counting the kernel is not allowed";
    if (is_denial(code) || code == ENOSYS)
        return "perf_event_open is refused";
    if (code == EMFILE)
        return "the limit on open files (RLIMIT_NOFILE) is too low";
    if (code == EBUSY)
        return "another program holds the PMU";
    return event->is_hardware ? "there is no PMU here that offers this"
                              : "this kernel does not offer this";
}

/* Why an event that opened cannot be trusted, or NULL. */
static const char *doubt_about(const struct event *event, const struct counting_attempt *attempt)
{
    if (event->is_kernel_only && attempt->attr.exclude_kernel)
        return event->attr.exclude_kernel
                   ? "this happens only in the kernel, which :u leaves out"
                   : "perf counts this in the kernel, which takes root or perf_event_paranoid 1";
    if (event->is_hardware && !attempt->result.ran)
        return "opens, but never gets a counter";
    if (event->is_hardware && attempt->result.count == 0)
        return event->is_rare ? "opens, but has counted nothing, not even on a test workload"
                              : "opens, but counts nothing on a test workload";
    return NULL;
}

static enum event_verdict judge(const struct event *event, const struct counting_attempt *attempt)
{
    if (attempt->result.code)
        return EVENT_UNAVAILABLE;
    if (!doubt_about(event, attempt))
        return EVENT_COUNTS;
    return event->is_hardware && event->is_rare && attempt->result.ran ? EVENT_UNPROVEN
                                                                       : EVENT_UNAVAILABLE;
}

/* Returns the attempt that did best. */
static struct counting_attempt try_everywhere(const struct event *event, struct event_trial *trial)
{
    struct counting_attempt attempts[CORE_KIND_LIMIT], *best = attempts;
    size_t count = run_attempts(event, attempts);

    for (size_t i = 1; i < count; i++)
        if (judge(event, &attempts[i]) > judge(event, best))
            best = &attempts[i];
    *trial = (struct event_trial){
        .verdict = judge(event, best),
        .code = best->result.code,
        .is_narrowed = best->attr.exclude_kernel && !event->attr.exclude_kernel,
    };
    if (trial->code)
        snprintf(trial->reason, sizeof(trial->reason), "%s (%s); see `virtprof probe`",
                 refusal_cause(event, trial->code), errno_name(trial->code));
    else if (trial->verdict != EVENT_COUNTS)
        snprintf(trial->reason, sizeof(trial->reason), "%s", doubt_about(event, best));

    /* A target may run on cores that are closed to this thread. */
    for (size_t i = 0; trial->verdict != EVENT_UNAVAILABLE && i < count; i++) {
        attempts[i].attr.exclude_kernel = best->attr.exclude_kernel;
        if (attempts[i].result.code == EXDEV || judge(event, &attempts[i]) != EVENT_UNAVAILABLE)
            trial->attrs[trial->attr_count++] = attempts[i].attr;
    }
    return *best;
}

void event_try_counting(const struct event *event, struct event_trial *trial)
{
    try_everywhere(event, trial);
}

static bool overflows(const struct event *event, struct counting_attempt *counted,
                      struct error *error)
{
    struct trial_count pace = counted->result;
    bool must_fire = pace.count >= (event->is_rare ? STEADY_COUNT : 1);

    counted->attr.precise_ip = event->attr.precise_ip;
    counted->attr.sample_period = MAX(pace.count * SAMPLE_SPACING / MAX(pace.cpu_time, 1), 1);

    struct trial_samples sampled = trial_sample(&counted->attr, counted->cpu, trial_mix, must_fire);

    /* The sampler can make do with less locked memory, and explains it if not. */
    if (sampled.ring_refused)
        return true;
    if (sampled.code)
        return error_system(error, sampled.code, "cannot sample %s, though it counts", event->name);
    if (must_fire && sampled.samples == 0)
        return error_set(error, "cannot sample %s: it counts, but delivers no samples",
                         event->name);
    return true;
}

bool event_can_sample(const struct event *event, struct error *error)
{
    struct event_trial trial;
    struct counting_attempt best = try_everywhere(event, &trial);

    if (trial.verdict == EVENT_UNAVAILABLE) {
        error_set(error, "cannot sample %s: %s", event->name, trial.reason);
        error->code = trial.code;
        return error_remedy(error, "`virtprof list` lists the events that count here");
    }
    if (event->is_hardware && !overflows(event, &best, error))
        return error_remedy(error, "count it with `virtprof stat`, or sample without -e");
    if (trial.verdict == EVENT_UNPROVEN)
        log_warning("%s %s: it may be dead here, or just rare", event->name, trial.reason);
    return true;
}

void event_list_working(event_list *working)
{
    AUTO(array) event_list known = {0};

    generic_events_list(&known);
    ARRAY_EACH (event, &known) {
        struct event_trial trial;

        event_try_counting(event, &trial);
        if (trial.verdict == EVENT_COUNTS)
            ARRAY_PUSH(working, *event);
    }
}
