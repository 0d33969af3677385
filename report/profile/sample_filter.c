#include "report/profile/sample_filter.h"

#include "common/cli/label_option.h"
#include "common/quantity.h"
#include "common/text.h"
#include "proto/exit_names.h"
#include "report/profile/timestamp.h"

#include <inttypes.h>
#include <string.h>

/* Batches and typed times miss each other by a little, which should not add a whole batch. */
#define LEAST_OVERLAP (50 * MILLISECOND)

#define FIELD(name) offsetof(struct profile_filter, name)

const struct option_spec filter_options[] = {
    {"guest", 0, "PATTERN", option_texts, FIELD(guests), "guests with this name", NULL},
    {"host", 0, "PATTERN", option_texts, FIELD(hosts), "guests while on this host, in a store",
     NULL},
    {"label", 0, "KEY=PATTERN", option_labels, FIELD(labels), "guests with this label", NULL},
    {"pid", 'p', "PID[,PID...]", option_pids, FIELD(pids), "these processes",
     option_looks_like_pids},
    {"name", 0, "PATTERN", option_texts, FIELD(names), "processes with this name", NULL},
    {"service", 0, "PATTERN", option_texts, FIELD(services),
     "processes of this service, as --by service names it", NULL},
    {"unit", 0, "UNIT", option_texts, FIELD(units), "processes of this systemd unit", NULL},
    {"container", 0, "NAME|ID", option_texts, FIELD(containers), "processes in this container",
     NULL},
    {"pod", 0, "[NAMESPACE/]NAME", option_texts, FIELD(pods), "processes in this pod", NULL},
    {"user", 'u', "USER", option_texts, FIELD(users), "this user's processes", NULL},
    {"cgroup", 0, "PATH", option_texts, FIELD(cgroups), "processes in and below this cgroup", NULL},
    {"role", 0, "PATTERN", option_texts, FIELD(roles), "a server's processes with this role", NULL},
    {"domain", 0, "PATTERN", option_texts, FIELD(domains),
     "this virtual machine, as its host sees it", NULL},
    {"thread", 't', "NAME|TID", option_texts, FIELD(threads), "these threads", NULL},
    {"module", 0, "PATTERN", option_texts, FIELD(modules),
     "samples taken in this program or library", NULL},
    {"function", 0, "PATTERN", option_texts, FIELD(functions),
     "samples with this function on the stack", NULL},
    {"exclude", 0, "FUNCTION", option_texts, FIELD(excluded),
     "samples without this function on the stack", NULL},
    {"no-kernel", 0, NULL, option_flag, FIELD(hides_kernel),
     "charge time in the kernel to the function that entered it", NULL},
    {"native", 0, NULL, option_flag, FIELD(keeps_runtime_frames),
     "also show the functions of a language's runtime itself", NULL},
    {"guesses", 0, NULL, option_flag, FIELD(marks_guesses),
     "mark where a stack's first guessed step is", NULL},
    {"exits", 0, NULL, option_flag, FIELD(wants_exits),
     "the VM exits of domains, in place of CPU time", NULL},
    {"event", 'e', "PATTERN", option_texts, FIELD(events),
     "samples of this event, or the sum of a subsystem's tracepoints, such as 'syscalls:*'", NULL},
    {"since", 0, "WHEN", option_text, FIELD(since_text),
     "from 10m (ago), 14:30, 2025-03-01T14:30Z, or +2s into a recording", NULL},
    {"until", 0, "WHEN", option_text, FIELD(until_text), "up to this time", NULL},
    {0},
};

void filter_release(struct profile_filter *filter)
{
    ARRAY_EACH (label, &filter->labels)
        free((char *)*label);
    ARRAY_RELEASE(&filter->labels);
    ARRAY_RELEASE(&filter->pids);
    for (const struct option_spec *spec = filter_options; spec->name; spec++)
        if (spec->parse == option_texts)
            ARRAY_RELEASE((string_list *)((char *)filter + spec->offset));
}

static bool is_relative(const char *time)
{
    return time && time[strspn(time, " ")] == '+';
}

bool filter_is_relative(const struct profile_filter *filter)
{
    return is_relative(filter->since_text) || is_relative(filter->until_text);
}

static bool parse_time(const struct profile_filter *filter, const char *text, int64_t now,
                       int64_t after, int64_t *time, struct error *error)
{
    if (!is_relative(text))
        return timestamp_parse(text, now, after, time, error);

    const char *length = strchr(text, '+') + 1;
    int64_t offset = 0;

    if (!text_equal(length, "0") && !text_equal(length, "0s") &&
        !parse_duration_with_unit(length, &offset, error))
        return false;
    *time = MAX(filter->origin, 1) + MIN(offset, INT64_MAX / 4);
    return true;
}

static int64_t earlier_bound(int64_t one, int64_t other)
{
    return one && other ? MIN(one, other) : one ?: other;
}

bool filter_resolve(struct profile_filter *filter, int64_t now, struct error *error)
{
    ARRAY_EACH (event, &filter->events)
        filter->wants_exits |= text_equal(*event, EXIT_EVENT);
    if (filter->since_text &&
        !parse_time(filter, filter->since_text, now, 0, &filter->since, error))
        return error_prefix(error, "--since");
    if (filter->until_text &&
        !parse_time(filter, filter->until_text, now, filter->since, &filter->until, error))
        return error_prefix(error, "--until");
    filter->since = MAX(filter->since, filter->steps.since);
    filter->until =
        earlier_bound(filter->until, earlier_bound(filter->steps.until, filter->ended_by));
    if (!filter->until || filter->since < filter->until ||
        (filter_is_relative(filter) && !filter->origin))
        return true;
    error_usage(error, "--since %s is not before --until %s", timestamp_text(filter->since).text,
                timestamp_text(filter->until).text);
    if (filter_is_relative(filter))
        return error_remedy(error, "a time with a + counts from the start of the recording");
    return error_remedy(error, "swap them, or give both their dates");
}

static bool matches(const char *pattern, const char *name)
{
    /* As a pattern, "[kernel]" would also match a program called "e". */
    if (text_starts_with(pattern, "[") && text_ends_with(pattern, "]") && strlen(name) == 1)
        return false;
    return text_matches(pattern, name);
}

bool filter_matches(const string_list *patterns, const char *name)
{
    for (size_t i = 0; i < patterns->count; i++)
        if (matches(patterns->items[i], name))
            return true;
    return !patterns->count;
}

/* The pattern that `term` asks of the label `key`, or NULL if it is about another. */
static const char *pattern_for(const char *term, const char *key)
{
    size_t size = strcspn(term, "=");

    if (strncmp(term, key, size) != 0 || key[size])
        return NULL;
    return term[size] ? term + size + 1 : "*";
}

static bool takes_label(const struct profile_filter *filter, const struct label *label)
{
    for (size_t i = 0; i < filter->labels.count; i++) {
        const char *pattern = pattern_for(filter->labels.items[i], label->key);

        if (pattern && matches(pattern, label->value))
            return true;
    }
    return false;
}

const char *filter_event_group(const struct profile_filter *filter, const char *event)
{
    ARRAY_EACH (pattern, &filter->events)
        if ((*pattern)[strcspn(*pattern, ":*?[")] == ':' && text_matches(*pattern, event))
            return *pattern;
    return event;
}

bool filter_takes_labels(const struct profile_filter *filter, const struct label *labels,
                         size_t count)
{
    for (size_t asked = 0; asked < filter->labels.count; asked++) {
        const char *term = filter->labels.items[asked];
        bool is_met = false;

        for (size_t i = 0; i < count && !is_met; i++)
            is_met = pattern_for(term, labels[i].key) && takes_label(filter, &labels[i]);
        if (!is_met)
            return false;
    }
    return true;
}

bool filter_takes_pid(const struct profile_filter *filter, uint32_t pid)
{
    for (size_t i = 0; i < filter->pids.count; i++)
        if ((uint32_t)filter->pids.items[i] == pid)
            return true;
    return !filter->pids.count;
}

static bool is_cut_from(const char *cut, const char *whole)
{
    return strlen(cut) == KERNEL_NAME_LENGTH && text_starts_with(whole, cut);
}

bool filter_takes_name(const struct profile_filter *filter, const char *name)
{
    ARRAY_EACH (pattern, &filter->names)
        if (is_cut_from(name, *pattern) || is_cut_from(*pattern, name))
            return true;
    return filter_matches(&filter->names, name);
}

bool filter_takes_batch(const struct profile_filter *filter, int64_t start, int64_t end)
{
    int64_t until = filter->until ?: INT64_MAX;
    int64_t shorter = MIN(end - start, until - filter->since);
    int64_t middle = start + (end - start) / 2;

    if (end > (filter->ended_by ?: INT64_MAX) ||
        (filter->steps.until && (middle < filter->steps.since || middle >= filter->steps.until)))
        return false;
    return filter_takes_span(filter, start, end) &&
           MIN(end, until) - MAX(start, filter->since) >= MIN(shorter / 2, LEAST_OVERLAP);
}

bool filter_takes_thread(const struct profile_filter *filter, const char *name, uint32_t tid)
{
    AUTO_FREE char *number = filter->threads.count ? text_format("%" PRIu32, tid) : NULL;

    ARRAY_EACH (pattern, &filter->threads)
        if (text_equal(*pattern, number) || is_cut_from(name, *pattern))
            return true;
    return filter_matches(&filter->threads, name);
}

bool filter_takes_module(const struct profile_filter *filter, const char *path)
{
    return filter_matches(&filter->modules, path) ||
           filter_matches(&filter->modules, text_basename(path));
}

bool filter_names_function(const string_list *patterns, const char *name, const char *raw_name)
{
    if (filter_matches(patterns, name) || (*raw_name && filter_matches(patterns, raw_name)))
        return true;
    /* Not only the first: "(anonymous namespace)::parse(int)". */
    for (const char *at = strchr(name, '('); at; at = strchr(at + 1, '(')) {
        AUTO_FREE char *bare = duplicate(name, at - name);

        if (*bare && filter_matches(patterns, bare))
            return true;
    }
    return false;
}
