#include "report/profile/profile.h"

#include "common/text.h"
#include "report/profile/gaps.h"
#include "report/profile/label_filter.h"
#include "report/profile/profile_index.h"
#include "report/profile/unsampled.h"

#include <string.h>

#define NOTES_KEPT 1000

const void *profile_keep(struct profile *profile, const void *bytes, size_t size)
{
    uint32_t number;

    if (!size)
        bytes = "";
    if (is_new(profile, TEXTS, &number, bytes, size))
        ARRAY_PUSH(&profile->index->texts, duplicate(bytes, size));
    return profile->index->texts.items[number];
}

const char *profile_text(struct profile *profile, const char *text)
{
    return profile_keep(profile, text, text ? strlen(text) : 0);
}

struct profile *profile_new(const struct profile_filter *filter, int64_t time_step)
{
    static const struct profile_filter everything;
    struct profile *profile = NEW(struct profile);

    profile->filter = filter = filter ? filter : &everything;
    profile->time_step = time_step;
    profile->index = NEW(struct profile_index);
    profile->overlap = overlap_new();
    profile->gaps = gaps_new();
    profile->unsampled = unsampled_new();
    for (uint32_t root = 0, number; root < STACK_FIRST; root++) {
        struct profile_stack stack = {
            .is_truncated = root == STACK_TRUNCATED,
            .rejection = filter->modules.count     ? REJECTED_MODULE
                         : filter->functions.count ? REJECTED_FUNCTION
                                                   : REJECTED_NOT,
        };

        is_new(profile, STACKS, &number, &root, sizeof(root));
        ARRAY_PUSH(&profile->stacks, stack);
    }
    return profile;
}

void profile_free(struct profile *profile)
{
    if (!profile)
        return;
    TABLE_EACH (table, profile->index->tables)
        intern_release(table);
    ARRAY_EACH (text, &profile->index->texts)
        free(*text);
    free(profile->index->texts.items);
    free(profile->index);
    overlap_free(profile->overlap);
    gaps_free(profile->gaps);
    unsampled_free(profile->unsampled);
    free(profile->guests.items);
    free(profile->samplings.items);
    free(profile->events.items);
    free(profile->runs.items);
    free(profile->processes.items);
    free(profile->threads.items);
    free(profile->modules.items);
    free(profile->functions.items);
    free(profile->frames.items);
    free(profile->stacks.items);
    free(profile->samples.items);
    free(profile->coverage.items);
    free(profile->host_coverage.items);
    free(profile->readings.items);
    free(profile->batches.items);
    free(profile->notes.items);
    free(profile->steal_functions.items);
    free(profile);
}

static enum rejection judge_guest(const struct profile_filter *filter,
                                  const struct profile_guest *guest)
{
    if (!filter_matches(&filter->guests, guest->name))
        return REJECTED_GUEST;
    if (!filter_matches(&filter->hosts, guest->host))
        return REJECTED_HOST;
    if (!filter_takes_labels(filter, guest->labels, guest->label_count) ||
        (filter->apart_from && !judge_guest(filter->apart_from, guest)))
        return REJECTED_LABEL;
    return REJECTED_NOT;
}

uint32_t profile_add_guest(struct profile *profile, struct profile_guest guest)
{
    AUTO_FREE struct label *labels = allocate(guest.label_count, sizeof(*labels));
    uint32_t number;

    for (size_t i = 0; i < guest.label_count; i++)
        labels[i] = (struct label){profile_text(profile, guest.labels[i].key),
                                   profile_text(profile, guest.labels[i].value)};
    guest.labels = profile_keep(profile, labels, guest.label_count * sizeof(*labels));
    if (!IS_NEW(profile, GUESTS, &number, adopt(profile, &guest.name),
                adopt(profile, &guest.platform), adopt(profile, &guest.architecture),
                adopt(profile, &guest.instance_type), adopt(profile, &guest.host),
                (uintptr_t)guest.labels))
        return number;

    guest.rejection = judge_guest(profile->filter, &guest);
    ARRAY_PUSH(&profile->guests, guest);
    return number;
}

const char *profile_label(const struct profile_guest *guest, const char *key)
{
    for (size_t i = 0; i < guest->label_count; i++)
        if (text_equal(guest->labels[i].key, key))
            return guest->labels[i].value;
    return NULL;
}

uint32_t profile_add_sampling(struct profile *profile, struct profile_sampling sampling)
{
    uint32_t number;

    sampling.period = MAX(sampling.period, 1);
    if (sampling.counts_events && sampling.event)
        sampling.event = filter_event_group(profile->filter, sampling.event);
    sampling.others =
        profile_keep(profile, sampling.others, sampling.other_count * sizeof(*sampling.others));
    if (!IS_NEW(profile, SAMPLINGS, &number, adopt(profile, &sampling.sampler),
                adopt(profile, &sampling.reason), adopt(profile, &sampling.event), sampling.period,
                sampling.counts_events, sampling.user_only, sampling.sees_stolen, sampling.off_cpu,
                sampling.is_imported, sampling.is_untimed, sampling.is_secondary,
                sampling.exit_part, (uintptr_t)sampling.others, sampling.window_samples,
                sampling.largest_block))
        return number;

    sampling.rejection =
        filter_matches(&profile->filter->events, sampling.event) &&
                profile->filter->wants_exits == (sampling.exit_part != NOT_OF_EXITS)
            ? REJECTED_NOT
            : REJECTED_EVENT;
    sampling.is_left_out = sampling.has_coverage = false;
    sampling.sample_count = 0;
    ARRAY_PUSH(&profile->samplings, sampling);
    return number;
}

uint32_t profile_add_run(struct profile *profile, uint32_t guest, const uint8_t *id, size_t size)
{
    uint32_t number;

    if (IS_NEW(profile, RUNS, &number, (uintptr_t)profile->guests.items[guest].name,
               (uintptr_t)profile_keep(profile, id, size)))
        ARRAY_PUSH(&profile->runs, (struct profile_run){0});
    return number + 1;
}

uint32_t profile_add_process(struct profile *profile, struct profile_process process)
{
    uint32_t number;

    if (!IS_NEW(profile, PROCESSES, &number, process.guest, process.pid, process.start,
                adopt(profile, &process.name)))
        return number;

    process.rejection = profile->guests.items[process.guest].rejection;
    if (!process.rejection && !filter_takes_pid(profile->filter, process.pid))
        process.rejection = REJECTED_PID;
    if (!process.rejection && !filter_takes_name(profile->filter, process.name))
        process.rejection = REJECTED_NAME;
    ARRAY_PUSH(&profile->processes, process);
    return number;
}

uint32_t profile_add_thread(struct profile *profile, struct profile_thread thread)
{
    const struct profile_filter *filter = profile->filter;
    uint32_t number;

    thread.labels =
        profile->keeps_labels || filter_has_process_labels(filter) ? thread.labels : NULL;
    thread.attributes = profile->keeps_attributes ? thread.attributes : NULL;
    thread.run = profile->keeps_runs ? thread.run : 0;
    if (!IS_NEW(profile, THREADS, &number, (uint64_t)thread.process << 32 | thread.tid, thread.run,
                adopt(profile, &thread.name), adopt(profile, &thread.labels),
                adopt(profile, &thread.attributes)))
        return number;

    thread.rejection = profile->processes.items[thread.process].rejection;
    if (!thread.rejection &&
        !filter_takes_process_labels(filter, thread.labels, profile_process_name(profile, &thread)))
        thread.rejection = REJECTED_PROCESS_LABEL;
    if (!thread.rejection && !filter_takes_thread(filter, thread.name, thread.tid))
        thread.rejection = REJECTED_THREAD;
    ARRAY_PUSH(&profile->threads, thread);
    return number;
}

void profile_add_loss(struct profile *profile, unsigned cause, uint64_t count)
{
    profile->losses[cause < LOSS_CAUSES ? cause : LOSS_OTHER] += count;
}

void profile_add_note(struct profile *profile, const char *guest_name, int64_t time,
                      const char *text)
{
    profile_repeat_note(profile, (struct profile_note){guest_name, time, text, 0});
}

void profile_repeat_note(struct profile *profile, struct profile_note note)
{
    uint32_t number;

    /* Notes about the source are few, and guests must not be able to crowd them out. */
    if (profile->notes.count >= NOTES_KEPT && note.guest_name && *note.guest_name)
        profile->notes_turned_away += 1 + note.repeats;
    else if (IS_NEW(profile, NOTES, &number, adopt(profile, &note.guest_name),
                    adopt(profile, &note.text)))
        ARRAY_PUSH(&profile->notes, note);
    else
        profile->notes.items[number].repeats += 1 + note.repeats;
}

size_t profile_memory(const struct profile *profile)
{
    size_t size = profile->samples.capacity * sizeof(struct profile_sample) +
                  profile->coverage.capacity * sizeof(struct profile_span) +
                  profile->readings.capacity * sizeof(struct clock_reading) +
                  overlap_memory(profile->overlap) + unsampled_memory(profile->unsampled);

    /* An array, or the copies of the texts, is no larger than the table that numbers it. */
    TABLE_EACH (table, profile->index->tables)
        size += 2 * intern_memory(table);
    return size;
}

bool profile_check_size(const struct profile *profile, struct error *error)
{
    if (profile_memory(profile) <= PROFILE_MEMORY_LIMIT)
        return true;
    error_set(error, "the profile needs more than %zu MiB of memory", PROFILE_MEMORY_LIMIT / MIB);
    return error_remedy(error, "ask for less of it, with --since, --until or --guest");
}
