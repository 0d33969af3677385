#include "report/profile/unsampled.h"

#include "common/cli/number_format.h"
#include "common/clock.h"
#include "common/intern.h"
#include "common/map.h"
#include "common/text.h"
#include "report/profile/cpu_time.h"
#include "report/profile/label_filter.h"

#include <math.h>

/* Samples are taken to fall at random, which overstates the noise of a steady load. */
#define NOISE_IN_DEVIATIONS 3.5
#define CLOCK_SLACK (20. * MILLISECOND) /* the clock of a running thread lags by a tick or two */
/* Each wake-up is charged with some time in which no thread can be sampled. */
#define WAKE_UP_SHARE 0.01 /* of the time that passed */
#define TIMELINE_STEPS 1500

enum unsampled_cause {
    UNSAMPLED_UNKNOWN,
    UNSAMPLED_SYSTEM,
    UNSAMPLED_PROCESSES,
    UNSAMPLED_THREADS,
    UNSAMPLED_UNATTACHED,
    UNSAMPLED_PTRACE,
};

static const char *const cause_frames[] = {
    [UNSAMPLED_UNKNOWN] = "[unsampled: cause unknown]",
    [UNSAMPLED_SYSTEM] = "[unsampled: system time]",
    [UNSAMPLED_PROCESSES] = "[unsampled: short-lived processes]",
    [UNSAMPLED_THREADS] = "[unsampled: short-lived threads]",
    [UNSAMPLED_UNATTACHED] = "[unsampled: before the sampler attached]",
    [UNSAMPLED_PTRACE] = "[unsampled: between ptrace stops]",
};

/* A process under one sampling, over the whole range. Times are nanoseconds. */
struct checked_process {
    uint32_t process, sampling, run;
    bool of_children, hides_steal;
    double counted, system, sampled;
    double in_ended_threads, unattached; /* the most that each could explain */

    double excess; /* its part of the profile's unsampled time is in proportion to this */
    double stretch_sum;
};

/* For a timeline: when a process had more counted than sampled. */
struct short_stretch {
    uint32_t checked;
    int64_t start, end;
    double shortfall;
};

struct unsampled {
    struct intern keys;
    ARRAY(struct checked_process) processes;
    ARRAY(struct short_stretch) stretches;
    double lost;
    bool has_cpu_times;
};

struct unsampled *unsampled_new(void)
{
    return NEW(struct unsampled);
}

void unsampled_free(struct unsampled *unsampled)
{
    if (!unsampled)
        return;
    intern_release(&unsampled->keys);
    ARRAY_RELEASE(&unsampled->processes);
    ARRAY_RELEASE(&unsampled->stretches);
    free(unsampled);
}

size_t unsampled_memory(const struct unsampled *unsampled)
{
    return intern_memory(&unsampled->keys) +
           unsampled->processes.capacity * sizeof(struct checked_process) +
           unsampled->stretches.capacity * sizeof(struct short_stretch);
}

static uint32_t number_checked(struct unsampled *unsampled, struct checked_process like)
{
    uint32_t key[] = {like.process, like.sampling, like.run, like.of_children, like.hides_steal};
    uint32_t number = intern_add(&unsampled->keys, key, sizeof(key), NULL);

    if (number == unsampled->processes.count)
        ARRAY_PUSH(&unsampled->processes, like);
    return number;
}

/* Returns how much of its CPU time counts. */
static double add_process(struct profile *profile, const struct batch_header *header,
                          const Virtprof__Batch *batch, const Virtprof__ProcessTime *time)
{
    struct unsampled *unsampled = profile->unsampled;
    const struct profile_sampling *sampling = &profile->samplings.items[header->sampling];
    uint32_t process = cpu_time_process(profile, header->guest, time);

    if (profile->processes.items[process].rejection)
        return 0;

    struct counted_time counted = cpu_time_count(profile, header, batch, time);
    struct profile_span span =
        profile_fit_span(profile, header->guest, header->start, header->start + header->duration);
    double shortfall = counted.all - counted.sampled;
    uint32_t number = number_checked(
        unsampled,
        (struct checked_process){process, header->sampling, profile->keeps_runs ? header->run : 0,
                                 time->of_children, .hides_steal = batch->cpu_times->hides_steal});
    struct checked_process *checked = &unsampled->processes.items[number];

    checked->counted += counted.all;
    checked->system += counted.system;
    checked->sampled += counted.sampled;
    checked->in_ended_threads += counted.ended_threads * (double)sampling->period;
    checked->unattached += time->was_unattached ? shortfall : 0;
    if (profile->time_step != TIME_STEP_NONE && shortfall > 0) {
        ARRAY_PUSH(&unsampled->stretches,
                   (struct short_stretch){number, span.start, span.end, shortfall});
        checked->stretch_sum += shortfall;
    }
    return counted.all;
}

void unsampled_add_batch(struct profile *profile, const struct batch_header *header,
                         const Virtprof__Batch *batch)
{
    const struct profile_sampling *sampling = &profile->samplings.items[header->sampling];

    if (!batch->cpu_times || sampling->rejection || sampling->counts_events)
        return;
    profile->unsampled->has_cpu_times = true;

    double lost_share = cpu_time_lost_share(batch);

    for (size_t i = 0; i < batch->cpu_times->n_processes; i++)
        profile->unsampled->lost +=
            add_process(profile, header, batch, batch->cpu_times->processes[i]) *
            (header->lost_shares ? header->lost_shares[i] : lost_share);
}

static double variance_of(const struct profile *profile, const struct checked_process *checked)
{
    return checked->counted * (double)profile->samplings.items[checked->sampling].period;
}

static double unseen_system_time(const struct profile *profile,
                                 const struct checked_process *checked)
{
    const struct profile_sampling *sampling = &profile->samplings.items[checked->sampling];

    return sampling->user_only && !sampling_is_ptrace(sampling) ? checked->system : 0;
}

/* Of what system time does not explain. */
static enum unsampled_cause cause_of(const struct profile *profile,
                                     const struct checked_process *checked)
{
    double rest = checked->counted - checked->sampled - unseen_system_time(profile, checked);

    if (checked->of_children)
        return UNSAMPLED_PROCESSES;
    if (rest <= NOISE_IN_DEVIATIONS * sqrt(variance_of(profile, checked)) &&
        unseen_system_time(profile, checked) > rest)
        return UNSAMPLED_SYSTEM;
    if (checked->in_ended_threads >= rest / 2)
        return UNSAMPLED_THREADS;
    if (checked->unattached >= rest / 2)
        return UNSAMPLED_UNATTACHED;
    return sampling_is_ptrace(&profile->samplings.items[checked->sampling]) ? UNSAMPLED_PTRACE
                                                                            : UNSAMPLED_UNKNOWN;
}

/* Those whose shortfall is beyond their own noise get it all, if there are any. Returns the sum. */
static double weigh_excess(struct profile *profile)
{
    double sum = 0;

    for (int deviations = 2; deviations >= 0 && !sum; deviations -= 2) {
        ARRAY_EACH (checked, &profile->unsampled->processes) {
            double shortfall = checked->counted - checked->sampled;

            checked->excess =
                shortfall > deviations * sqrt(variance_of(profile, checked)) ? shortfall : 0;
            sum += checked->excess;
        }
    }
    return sum;
}

static uint32_t stack_of(struct profile *profile, enum unsampled_cause cause)
{
    uint32_t module =
        profile_add_module(profile, (struct profile_module){.path = UNSAMPLED_MODULE});
    struct source_frame frame = {.module = module, .raw_name = cause_frames[cause]};

    return profile_add_stack(profile, profile_add_frame(profile, frame), STACK_COMPLETE);
}

/* It has the labels that its process's samples have. `labels` is by process. */
static uint32_t thread_of(struct profile *profile, const struct checked_process *checked,
                          const struct map *labels)
{
    return profile_add_thread(
        profile, (struct profile_thread){checked->process, 0, UNSAMPLED_MODULE,
                                         map_get(labels, checked->process), .run = checked->run});
}

bool sample_is_unsampled(const struct profile *profile, const struct profile_sample *sample)
{
    const struct profile_thread *thread = &profile->threads.items[sample->thread];

    return !sample->count && !thread->tid && text_equal(thread->name, UNSAMPLED_MODULE);
}

static void add_weight(struct profile *profile, struct profile_sample sample, double weight)
{
    sample.weight = (uint64_t)MIN(weight, (double)(INT64_MAX / 4));
    if (!sample.weight)
        return;
    ARRAY_PUSH(&profile->samples, sample);
    profile->unsampled_time += sample.weight;
}

/* Adds `weight` at one time, of which the system's part comes first. */
static void add_rows(struct profile *profile, const struct checked_process *checked,
                     struct profile_sample sample, double weight)
{
    enum unsampled_cause cause = cause_of(profile, checked);
    double system = cause == UNSAMPLED_SYSTEM
                        ? 1
                        : MIN(unseen_system_time(profile, checked) / checked->excess, 1);

    sample.stack = stack_of(profile, UNSAMPLED_SYSTEM);
    add_weight(profile, sample, weight * system);
    sample.stack = stack_of(profile, cause);
    add_weight(profile, sample, weight * (1 - system));
}

static void add_stretch(struct profile *profile, const struct short_stretch *stretch,
                        struct profile_sample sample, double weight)
{
    int64_t length = stretch->end - stretch->start, bucket = profile->time_step;
    int64_t step = MAX((profile->end - profile->start) / TIMELINE_STEPS / 2, MILLISECOND);
    int64_t pieces = bucket == TIME_STEP_EXACT ? MAX(length / step, 1) : 1;

    for (int64_t i = 0; i < pieces; i++) {
        sample.time = stretch->start + length / pieces * i + length / pieces / 2;
        sample.time -= sample.time % bucket;
        add_rows(profile, &profile->unsampled->processes.items[stretch->checked], sample,
                 weight / (double)pieces);
    }
}

static void add_to_profile(struct profile *profile, double time)
{
    struct unsampled *unsampled = profile->unsampled;
    double scale = time / weigh_excess(profile);
    AUTO(map) struct map labels = {0};
    AUTO_FREE struct profile_sample *likes = allocate(unsampled->processes.count, sizeof(*likes));

    ARRAY_EACH (thread, &profile->threads)
        if (!thread->rejection)
            map_put(&labels, thread->process, (void *)thread->labels);
    ARRAY_EACH (checked, &unsampled->processes) {
        struct profile_sample *like = &likes[checked - unsampled->processes.items];

        if (!checked->excess)
            continue;
        like->thread = thread_of(profile, checked, &labels);
        like->sampling = checked->sampling;
        if (profile->time_step == TIME_STEP_NONE)
            add_rows(profile, checked, *like, checked->excess * scale);
    }
    ARRAY_EACH (stretch, &unsampled->stretches) {
        const struct checked_process *checked = &unsampled->processes.items[stretch->checked];

        if (checked->excess)
            add_stretch(profile, stretch, likes[stretch->checked],
                        checked->excess * scale * stretch->shortfall / checked->stretch_sum);
    }
}

static double covered_time(const struct profile *profile)
{
    double time = 0;

    ARRAY_EACH (span, &profile->coverage)
        time += (double)(span->end - span->start);
    return time;
}

static void note_possible_steal(struct profile *profile, double share)
{
    AUTO_FREE char *text =
        text_format("%s of the CPU time that the kernel counted has no samples. The hypervisor may "
                    "have taken it, which only root can tell in this guest",
                    format_share(share).text);

    profile_add_note(profile, "", 0, text);
}

/* CPU times have no labels. A process is wanted if the last labels that its samples have are. */
static void forget_unwanted(struct profile *profile)
{
    AUTO_FREE bool *is_wanted = allocate(profile->processes.count, sizeof(*is_wanted));

    ARRAY_EACH (thread, &profile->threads)
        is_wanted[thread->process] = !thread->rejection;
    ARRAY_EACH (checked, &profile->unsampled->processes)
        if (!is_wanted[checked->process])
            *checked = (struct checked_process){.process = checked->process,
                                                .sampling = checked->sampling};
}

void unsampled_report(struct profile *profile)
{
    const struct unsampled *unsampled = profile->unsampled;
    double used = (double)profile->totals[SAMPLE_USED].weight;
    double time = -unsampled->lost, counted = 0, system = 0, sampled = 0, variance = 0,
           may_be_stolen = 0;

    profile->unsampled_share = SHARE_UNKNOWN;
    if (filter_has_process_labels(profile->filter))
        forget_unwanted(profile);
    ARRAY_EACH (checked, &unsampled->processes) {
        time += checked->counted - checked->sampled;
        sampled += checked->sampled;
        variance += variance_of(profile, checked);
        counted += checked->counted;
        system += unseen_system_time(profile, checked);
        if (checked->hides_steal && cause_of(profile, checked) == UNSAMPLED_UNKNOWN)
            may_be_stolen += checked->counted - checked->sampled;
    }
    profile->counted_time = (uint64_t)MIN(counted, 1e18);
    profile->unseen_system_time = (uint64_t)MIN(system, 1e18);
    /* Unsampled time has no stack and no thread for a filter to judge. */
    if (!unsampled->has_cpu_times || profile->counted_event ||
        filter_judges_stacks(profile->filter) || profile->filter->threads.count ||
        profile->filter->wants_exits)
        return;

    double noise =
        NOISE_IN_DEVIATIONS * sqrt(variance) + CLOCK_SLACK + WAKE_UP_SHARE * covered_time(profile);
    double share = time > noise ? time / (time + used) : 0;

    if (share > NOTABLE_UNSAMPLED_SHARE && may_be_stolen > time / 2)
        note_possible_steal(profile, share);
    else if (share > NOTABLE_UNSAMPLED_SHARE || sampled >= used / 2)
        profile->unsampled_share = share;
    if (profile->unsampled_share > NOTABLE_UNSAMPLED_SHARE)
        add_to_profile(profile, time);
}
