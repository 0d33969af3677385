#include "probe/event/event.h"

#include "common/buffer.h"
#include "common/text.h"
#include "probe/event/libpfm.h"
#include "probe/event/tracefs.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#define MODIFIERS "ukp"
#define MOST_PRECISE 3
#define SUGGESTION_LIMIT 4

/* The known names that are nearest to a wrong one, nearest first. */
struct suggestions {
    const char *wrong;
    struct suggestion {
        char name[sizeof(((struct event *)0)->name)];
        size_t distance;
    } nearest[SUGGESTION_LIMIT];
    size_t count;
};

static void consider(void *context, const char *name)
{
    struct suggestions *found = context;
    size_t tolerance = 1 + strlen(found->wrong) / 4;
    size_t distance = text_distance(found->wrong, name);
    size_t at = found->count;

    /* Part of a name is a worse match than any slip of the fingers, but still a match. */
    if (distance > tolerance && (strlen(found->wrong) < 3 || !strcasestr(name, found->wrong)))
        return;
    while (at > 0 && found->nearest[at - 1].distance > distance)
        at--;
    if (at == SUGGESTION_LIMIT)
        return;
    found->count = MIN(found->count + 1, SUGGESTION_LIMIT);
    memmove(&found->nearest[at + 1], &found->nearest[at],
            (found->count - at - 1) * sizeof(found->nearest[0]));
    found->nearest[at].distance = distance;
    snprintf(found->nearest[at].name, sizeof(found->nearest[at].name), "%s", name);
}

static bool suggest(const char *wrong, struct error *error)
{
    struct suggestions found = {.wrong = wrong};
    AUTO(buffer) struct buffer question = {0};

    generic_events_visit(consider, &found);
    if (found.count == 0)
        libpfm_visit(consider, &found);
    if (found.count == 0)
        tracefs_visit(consider, &found);
    for (size_t i = 0; i < found.count; i++) {
        bool is_last = i + 1 == found.count;
        const char *before = is_last ? " or " : ", ";

        buffer_printf(&question, "%s%s%s", i == 0 ? "did you mean " : before, found.nearest[i].name,
                      is_last ? "?\n" : "");
    }
    return error_remedy(error, "%s`virtprof list` lists the events that count here",
                        buffer_text(&question));
}

/* "r1a8": the PMU's own code, in hexadecimal. */
static bool parse_raw(const char *name, struct event *event)
{
    if (name[0] != 'r')
        return false;

    const char *digits = name + (text_starts_with(name, "r0x") ? 3 : 1);
    size_t length = strspn(digits, "0123456789abcdefABCDEF");

    if (length == 0 || length > 16 || digits[length])
        return false;
    *event = (struct event){
        .attr = {.type = PERF_TYPE_RAW, .config = strtoull(digits, NULL, 16)},
        .is_hardware = true,
        .is_rare = true,
    };
    return true;
}

static bool parse_with_library(const char *name, struct event *event, struct error *error)
{
    struct perf_event_attr attr;

    if (!libpfm_encode(name, &attr, error))
        return false;
    if (!generic_events_identify(&attr, event)) {
        bool is_hardware = attr.type != PERF_TYPE_SOFTWARE && attr.type != PERF_TYPE_TRACEPOINT;

        *event = (struct event){
            .is_hardware = is_hardware,
            .is_tracepoint = attr.type == PERF_TYPE_TRACEPOINT,
            .is_kernel_only = attr.type == PERF_TYPE_TRACEPOINT,
            .is_rare = true,
            .is_of_one_pmu = attr.type >= PERF_TYPE_RAW,
        };
    }
    event->attr = attr;
    return true;
}

/* Cuts an ending such as ":u" or ":kpp" from the name, and returns its letters. */
static const char *cut_modifiers(char *name)
{
    char *colon = strrchr(name, ':');

    if (!colon || !colon[1] || colon[1 + strspn(colon + 1, MODIFIERS)])
        return "";
    *colon = '\0';
    return colon + 1;
}

static void apply_modifiers(const char *letters, struct perf_event_attr *attr)
{
    if (strpbrk(letters, "uk")) {
        attr->exclude_user = !strchr(letters, 'u');
        attr->exclude_kernel = !strchr(letters, 'k');
    }
    for (; *letters; letters++)
        if (*letters == 'p' && attr->precise_ip < MOST_PRECISE)
            attr->precise_ip++;
}

static bool refuse(const char *name, char *stem, struct error *error)
{
    char *colon = strchr(stem, ':');
    struct event generic;

    if (colon) {
        *colon = '\0';
        if (generic_events_find(stem, &generic)) {
            error_usage(error, "the event '%s' has an unknown modifier", name);
            return error_remedy(error, "use :u for user mode, :k for the kernel, :p for precision");
        }
        *colon = ':';
    }
    error_usage(error, "there is no event '%s' on this machine (libpfm4: %s)", name,
                error->message);
    return suggest(stem, error);
}

bool event_parse(const char *name, struct event *event, struct error *error)
{
    if (!*name || strlen(name) >= sizeof(event->name))
        return error_usage(error, "an event's name has 1 to %zu characters, and '%s' has not",
                           sizeof(event->name) - 1, name);
    /* libpfm4 would take the first of a list, and drop the rest in silence. */
    if (strchr(name, ','))
        return error_usage(error, "'%s' names several events, where one is wanted", name);

    AUTO_FREE char *stem = text_copy(name);
    const char *modifiers = cut_modifiers(stem);

    if (!generic_events_find(stem, event) && !parse_raw(stem, event) &&
        !parse_with_library(stem, event, error))
        return refuse(name, stem, error);
    apply_modifiers(modifiers, &event->attr);
    snprintf(event->name, sizeof(event->name), "%s", name);
    return true;
}

static bool may_name_tracepoints(const char *stem)
{
    AUTO_FREE char *subsystem = duplicate(stem, strcspn(stem, ":"));

    return strchr(stem, ':') && !strstr(stem, "::") && !isupper((unsigned char)*stem) &&
           !generic_events_find(subsystem, &(struct event){0});
}

static bool add_event(const char *name, event_list *found, struct error *error)
{
    struct event event;

    if (!event_parse(name, &event, error))
        return false;
    ARRAY_PUSH(found, event);
    return true;
}

static bool find_events(const char *name, event_list *found, struct error *error)
{
    AUTO_FREE char *stem = text_copy(name);
    const char *modifiers = cut_modifiers(stem);
    struct event event;

    if (strlen(name) >= sizeof(event.name) || !may_name_tracepoints(stem))
        return add_event(name, found, error);

    bool has_read = tracefs_find(name, found, error);

    if (has_read && found->count)
        return true;
    /* The names of libpfm4 have colons too. It comes second, as its search may mount tracefs. */
    if (parse_with_library(stem, &event, &(struct error){0}) && !event.is_tracepoint)
        return add_event(name, found, error);
    if (!has_read)
        return error_prefix(error, "cannot look up the tracepoint %s", name);
    error_usage(error, "no tracepoint of this kernel matches '%s'", name);
    return *modifiers
               ? error_remedy(error, "a tracepoint takes no modifier: leave out :%s", modifiers)
               : suggest(name, error);
}

static bool has_event(const event_list *events, const struct event *wanted)
{
    ARRAY_EACH (event, events)
        if (text_equal(event->name, wanted->name))
            return true;
    return false;
}

bool event_list_parse(const char *list, event_list *events, struct error *error)
{
    AUTO_FREE char *copy = text_copy(list);
    size_t names = 0;

    for (char *rest = copy; rest;) {
        AUTO(array) event_list found = {0};

        if (!find_events(text_trim(strsep(&rest, ",")), &found, error))
            return false;
        ARRAY_EACH (event, &found)
            if (!has_event(events, event))
                ARRAY_PUSH(events, *event);
        if (MAX(events->count, ++names) > EVENT_LIMIT) {
            error_usage(error, "a run takes at most %d events, and these are %zu or more",
                        EVENT_LIMIT, MAX(events->count, names));
            return error_remedy(error,
                                "narrow the patterns; `virtprof list PATTERN` shows their events");
        }
    }
    return true;
}
