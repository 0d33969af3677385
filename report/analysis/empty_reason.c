#include "report/analysis/empty_reason.h"

#include "common/cli/number_format.h"
#include "common/clock.h"
#include "common/intern.h"
#include "common/text.h"
#include "proto/label_set.h"
#include "report/profile/label_filter.h"
#include "report/profile/timestamp.h"

#include <inttypes.h>
#include <string.h>

#define CHOICES_SHOWN 20
#define NEARLY_IDLE (10 * MILLISECOND)

static int by_text(const void *one, const void *other)
{
    return strverscmp(*(const char *const *)one, *(const char *const *)other);
}

/* Ends a sentence with what a filter could have matched. */
static char *offer(const char *sentence, const char *lead, struct intern *choices)
{
    AUTO(array) string_list sorted = {0};
    struct buffer text = {0};

    for (uint32_t i = 0; i < choices->count; i++)
        ARRAY_PUSH(&sorted, intern_key(choices, i));
    ARRAY_SORT(&sorted, by_text);
    buffer_printf(&text, "%s", sentence);
    for (uint32_t i = 0; i < MIN(choices->count, CHOICES_SHOWN); i++)
        buffer_printf(&text, "%s%s", i ? ", " : lead, sorted.items[i]);
    if (choices->count > CHOICES_SHOWN)
        buffer_printf(&text, " and %u more", choices->count - CHOICES_SHOWN);
    return buffer_text(&text);
}

static char *explain_guest(struct profile *profile)
{
    AUTO(intern) struct intern choices = {0};

    ARRAY_EACH (guest, &profile->guests)
        intern_add_text(&choices, guest->name);
    return offer("no guest matches --guest", "; the guests are ", &choices);
}

static char *explain_host(struct profile *profile)
{
    AUTO(intern) struct intern choices = {0};

    ARRAY_EACH (guest, &profile->guests)
        if (*guest->host)
            intern_add_text(&choices, guest->host);
    return offer("no guest was on a host that matches --host", "; the hosts are ", &choices);
}

static char *explain_label(struct profile *profile)
{
    AUTO(intern) struct intern choices = {0};

    ARRAY_EACH (guest, &profile->guests) {
        for (size_t i = 0; guest->rejection != REJECTED_GUEST && i < guest->label_count; i++) {
            AUTO_FREE char *label =
                text_format("%s=%s", guest->labels[i].key, guest->labels[i].value);

            intern_add_text(&choices, label);
        }
    }
    return offer("no guest matches --label", "; the labels are ", &choices);
}

static char *explain_time(struct profile *profile)
{
    const struct profile_filter *filter = profile->filter;

    if (profile->has_batch_times && filter->yields_to &&
        filter_takes_batch(filter, profile->offered_start, profile->offered_end))
        return text_copy("a store cannot split a batch, and the current range has every batch of "
                         "that time; give the base a longer range");
    return text_format("nothing was being sampled in the time asked for; the data runs from %s",
                       timestamp_span_text(profile->offered_start, profile->offered_end).text);
}

static char *explain_event(struct profile *profile)
{
    AUTO(intern) struct intern choices = {0};

    ARRAY_EACH (sampling, &profile->samplings)
        intern_add_text(&choices, sampling->event);
    return offer("no event matches --event", "; the events are ", &choices);
}

static char *explain_process(struct profile *profile, enum rejection rejection,
                             const char *sentence)
{
    AUTO(intern) struct intern names = {0};
    AUTO(intern) struct intern choices = {0};

    ARRAY_EACH (process, &profile->processes) {
        AUTO_FREE char *name = text_format("%s (%" PRIu32 ")", process->name, process->pid);
        bool is_new = true;

        /* A server's many processes must not crowd out the other names. */
        if (process->rejection == REJECTED_NAME)
            intern_add(&names, &process->name, sizeof(process->name), &is_new);
        if (process->rejection == rejection && is_new)
            intern_add_text(&choices, name);
    }
    return offer(sentence, "; those that ran are ", &choices);
}

/* Of several such filters, the one that lets the fewest threads through is to blame. */
static char *explain_process_label(struct profile *profile)
{
    const struct label_filter *blamed = label_filters;
    AUTO(intern) struct intern choices = {0};
    size_t fewest = SIZE_MAX;

    TABLE_EACH (which, label_filters) {
        size_t count = 0;

        ARRAY_EACH (thread, &profile->threads)
            count += thread->rejection == REJECTED_PROCESS_LABEL &&
                     label_filter_takes(which, profile->filter, thread->labels,
                                        profile_process_name(profile, thread));
        blamed = count < fewest ? which : blamed;
        fewest = MIN(fewest, count);
    }
    ARRAY_EACH (thread, &profile->threads) {
        AUTO_FREE char *value =
            label_filter_find(blamed, thread->labels, profile_process_name(profile, thread));

        if (value && thread->rejection == REJECTED_PROCESS_LABEL)
            intern_add_text(&choices, value);
    }

    AUTO_FREE char *sentence = text_format("no process that ran matches --%s%s%s", blamed->label,
                                           fewest ? " and the other filters" : "",
                                           choices.count ? "" : ", as none has one");
    AUTO_FREE char *lead = text_format("; the %ss are ", blamed->label);

    return offer(sentence, lead, &choices);
}

static char *explain_thread(struct profile *profile)
{
    AUTO(intern) struct intern choices = {0};

    ARRAY_EACH (thread, &profile->threads) {
        AUTO_FREE char *name = text_format("%s (%" PRIu32 ")", thread->name, thread->tid);

        if (thread->rejection == REJECTED_THREAD)
            intern_add_text(&choices, name);
    }
    return offer("no thread that ran matches --thread", "; those that ran are ", &choices);
}

static char *explain_module(struct profile *profile)
{
    AUTO(intern) struct intern choices = {0};

    ARRAY_EACH (module, &profile->modules)
        if (module->has_rejected_samples)
            intern_add_text(&choices, module->name);
    return offer("none was taken in a module that matches --module", "; the others are ", &choices);
}

/* Why no time at all was covered. */
static enum rejection judge_coverage(struct profile *profile)
{
    enum rejection furthest = REJECTED_NOT;
    bool wants_an_event = !profile->samplings.count;

    ARRAY_EACH (sampling, &profile->samplings)
        wants_an_event |= !sampling->rejection;
    if (profile->offered_end)
        return wants_an_event ? REJECTED_TIME : REJECTED_EVENT;
    ARRAY_EACH (guest, &profile->guests) {
        if (!guest->rejection)
            return REJECTED_NOT;
        furthest = MAX(furthest, guest->rejection);
    }
    return furthest;
}

/* The step that stopped the samples which got furthest. */
static enum rejection judge_samples(const struct profile *profile)
{
    for (enum rejection step = REJECTIONS - 1; step >= REJECTED_PID; step--)
        if (profile->rejected[step])
            return step;
    return REJECTED_NOT;
}

char *empty_reason_explain(const struct view *view)
{
    struct profile *profile = view->profile;

    if (profile->why_empty)
        return text_copy(profile->why_empty);
    if (view_is_of_exits(view) && profile->offered_end && !profile->was_offered_exits)
        return text_copy("no VM exits were being recorded then; give record or collect --exits");
    if (profile->samples.count)
        return text_copy(view_is_off_cpu(view)
                             ? "the processes asked for ran, but never waited"
                             : "the processes only waited; see where with --off-cpu");
    if (profile->readings.count && !profile->coverage.count && !profile->filter->events.count)
        return text_copy("no agent was sampling; '--by guest' shows what the host measured");

    switch (profile->coverage.count ? judge_samples(profile) : judge_coverage(profile)) {
    case REJECTED_GUEST:
        return explain_guest(profile);
    case REJECTED_HOST:
        return explain_host(profile);
    case REJECTED_LABEL:
        return explain_label(profile);
    case REJECTED_TIME:
        return explain_time(profile);
    case REJECTED_EVENT:
        return explain_event(profile);
    case REJECTED_PID:
        return explain_process(profile, REJECTED_PID, "no process that ran matches --pid");
    case REJECTED_NAME:
        return explain_process(profile, REJECTED_NAME, "no process that ran matches --name");
    case REJECTED_PROCESS_LABEL:
        return explain_process_label(profile);
    case REJECTED_THREAD:
        return explain_thread(profile);
    case REJECTED_EXCLUDED:
        return text_copy("every stack has a function that matches --exclude");
    case REJECTED_MODULE:
        return explain_module(profile);
    case REJECTED_FUNCTION:
        return text_copy("no stack has a function that matches --function; to match a part of a "
                         "name, write '*part*'");
    default:
        break;
    }
    if (!profile->coverage.count)
        return text_copy("there is no whole batch to read");
    TABLE_EACH (count, profile->losses)
        if (*count)
            return text_copy("all that were taken were lost");
    if (profile->counted_time >= NEARLY_IDLE)
        return text_format("the processes ran for only %s; record for longer, or with a higher -F",
                           format_duration(profile->counted_time).text);
    return text_copy(profile->counted_event
                         ? "the event did not happen while a target ran, or too seldom for the -c"
                         : "the processes were idle; 'record --off-cpu' shows where they wait");
}
