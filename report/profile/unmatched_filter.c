#include "report/profile/unmatched_filter.h"

#include "common/text.h"
#include "report/profile/label_filter.h"

#include <string.h>

/* What the profile's samples refer to, by number. */
struct sampled {
    struct profile *profile;
    bool *processes, *threads, *modules, *functions;
};

static void sampled_auto(struct sampled *sampled)
{
    free(sampled->processes);
    free(sampled->threads);
    free(sampled->modules);
    free(sampled->functions);
}

static struct sampled find_sampled(struct profile *profile)
{
    AUTO_FREE bool *stacks = allocate(profile->stacks.count, sizeof(bool));
    struct sampled sampled = {profile, allocate(profile->processes.count, sizeof(bool)),
                              allocate(profile->threads.count, sizeof(bool)),
                              allocate(profile->modules.count, sizeof(bool)),
                              allocate(profile->functions.count, sizeof(bool))};

    ARRAY_EACH (sample, &profile->samples) {
        sampled.processes[profile->threads.items[sample->thread].process] = true;
        sampled.threads[sample->thread] = stacks[sample->stack] = true;
        if (sample->stack >= STACK_FIRST)
            sampled.modules[profile_frame_of(profile, sample->stack)->module] = true;
    }
    for (uint32_t stack = profile->stacks.count - 1; stack >= STACK_FIRST; stack--) {
        stacks[profile->stacks.items[stack].caller] |= stacks[stack];
        sampled.functions[profile_frame_of(profile, stack)->function] |= stacks[stack];
    }
    return sampled;
}

/* Each of these is given a filter that holds one value. */
typedef bool matcher(const struct sampled *sampled, const struct profile_filter *filter);

static bool has_guest(const struct sampled *sampled, const struct profile_filter *filter)
{
    ARRAY_EACH (guest, &sampled->profile->guests)
        if (!guest->rejection && filter_matches(&filter->guests, guest->name) &&
            filter_matches(&filter->hosts, guest->host) &&
            filter_takes_labels(filter, guest->labels, guest->label_count))
            return true;
    return false;
}

static bool has_event(const struct sampled *sampled, const struct profile_filter *filter)
{
    ARRAY_EACH (sampling, &sampled->profile->samplings)
        if (sampling->has_coverage && filter_matches(&filter->events, sampling->event))
            return true;
    return false;
}

static bool has_process(const struct sampled *sampled, const struct profile_filter *filter)
{
    for (size_t i = 0; i < sampled->profile->processes.count; i++) {
        const struct profile_process *process = &sampled->profile->processes.items[i];

        if (sampled->processes[i] && filter_takes_pid(filter, process->pid) &&
            filter_takes_name(filter, process->name))
            return true;
    }
    return false;
}

static bool has_thread(const struct sampled *sampled, const struct profile_filter *filter)
{
    for (size_t i = 0; i < sampled->profile->threads.count; i++) {
        const struct profile_thread *thread = &sampled->profile->threads.items[i];

        if (sampled->threads[i] &&
            filter_takes_process_labels(filter, thread->labels,
                                        profile_process_name(sampled->profile, thread)) &&
            filter_takes_thread(filter, thread->name, thread->tid))
            return true;
    }
    return false;
}

static bool has_module(const struct sampled *sampled, const struct profile_filter *filter)
{
    for (size_t i = 0; i < sampled->profile->modules.count; i++) {
        const struct profile_module *module = &sampled->profile->modules.items[i];

        if (sampled->modules[i] && (filter_takes_module(filter, module->path) ||
                                    filter_takes_module(filter, module->name)))
            return true;
    }
    return false;
}

static bool has_function(const struct sampled *sampled, const struct profile_filter *filter)
{
    struct profile *profile = sampled->profile;

    for (size_t i = 0; i < profile->functions.count; i++)
        if (sampled->functions[i] && profile->functions.items[i].is_wanted &&
            filter_names_function(&filter->functions, profile_function_name(profile, i),
                                  profile->functions.items[i].raw_name))
            return true;
    return false;
}

static const struct pattern_option {
    const char *name;
    size_t offset; /* of its string_list in a filter */
    matcher *is_matched;
} options[] = {
    {"guest", offsetof(struct profile_filter, guests), has_guest},
    {"host", offsetof(struct profile_filter, hosts), has_guest},
    {"label", offsetof(struct profile_filter, labels), has_guest},
    {"event", offsetof(struct profile_filter, events), has_event},
    {"name", offsetof(struct profile_filter, names), has_process},
    {"service", offsetof(struct profile_filter, services), has_thread},
    {"unit", offsetof(struct profile_filter, units), has_thread},
    {"container", offsetof(struct profile_filter, containers), has_thread},
    {"pod", offsetof(struct profile_filter, pods), has_thread},
    {"user", offsetof(struct profile_filter, users), has_thread},
    {"cgroup", offsetof(struct profile_filter, cgroups), has_thread},
    {"role", offsetof(struct profile_filter, roles), has_thread},
    {"domain", offsetof(struct profile_filter, domains), has_thread},
    {"thread", offsetof(struct profile_filter, threads), has_thread},
    {"module", offsetof(struct profile_filter, modules), has_module},
    {"function", offsetof(struct profile_filter, functions), has_function},
};

static const string_list *values_of(const struct profile_filter *filter,
                                    const struct pattern_option *option)
{
    return (const string_list *)((const char *)filter + option->offset);
}

static void check_patterns(const struct sampled *sampled, const struct pattern_option *option)
{
    ARRAY_EACH (value, values_of(sampled->profile->filter, option)) {
        struct profile_filter alone = {0};
        AUTO_FREE char *text =
            text_format("nothing in this report matches --%s '%s'", option->name, *value);

        *(string_list *)values_of(&alone, option) = (string_list){.items = value, .count = 1};
        if (!option->is_matched(sampled, &alone))
            profile_add_note(sampled->profile, "", 0, text);
    }
}

static void check_pids(const struct sampled *sampled)
{
    ARRAY_EACH (pid, &sampled->profile->filter->pids) {
        AUTO_FREE char *text = text_format("nothing in this report matches --pid %d", *pid);

        if (!has_process(sampled, &(struct profile_filter){.pids = {.items = pid, .count = 1}}))
            profile_add_note(sampled->profile, "", 0, text);
    }
}

static bool has_alternatives(const struct profile_filter *filter)
{
    TABLE_EACH (option, options)
        if (values_of(filter, option)->count > 1)
            return true;
    return filter->pids.count > 1;
}

static void note_cut_names(struct profile *profile)
{
    ARRAY_EACH (process, &profile->processes) {
        if (process->rejection || filter_matches(&profile->filter->names, process->name) ||
            strlen(process->name) > KERNEL_NAME_LENGTH)
            continue;

        AUTO_FREE char *text =
            text_format("only the start of the name '%s' was recorded, so --name takes every "
                        "program that starts so; --pid tells them apart",
                        process->name);

        profile_add_note(profile, "", 0, text);
    }
}

static void note_idle_exclusions(struct profile *profile)
{
    ARRAY_EACH (pattern, &profile->filter->excluded) {
        AUTO_FREE char *text =
            text_format("nothing in this report matches --exclude '%s'", *pattern);
        bool is_met = false;

        for (size_t i = 0; i < profile->functions.count && !is_met; i++)
            is_met = profile->functions.items[i].is_excluded &&
                     filter_names_function(&(string_list){.items = pattern, .count = 1},
                                           profile_function_name(profile, i),
                                           profile->functions.items[i].raw_name);
        if (!is_met && profile->samples.count)
            profile_add_note(profile, "", 0, text);
    }
}

void note_unmatched_values(struct profile *profile)
{
    note_cut_names(profile);
    note_idle_exclusions(profile);
    if (!profile->samples.count || !has_alternatives(profile->filter))
        return;

    AUTO(sampled) struct sampled sampled = find_sampled(profile);

    /* A store reports on guests itself, since it also knows those that were silent. */
    TABLE_EACH (option, options)
        if (!profile->has_batch_times || option->offset != offsetof(struct profile_filter, guests))
            check_patterns(&sampled, option);
    check_pids(&sampled);
}
