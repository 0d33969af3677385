#include "agent/commands/commands.h"
#include "common/log.h"
#include "common/text.h"
#include "probe/event/libpfm.h"
#include "probe/event/tracefs.h"
#include "probe/platform/credentials.h"

#include <string.h>

#define NAME_WIDTH 50

enum event_class {
    CLASS_HARDWARE,
    CLASS_CACHE,
    CLASS_SOFTWARE,
    CLASS_PMU,
    CLASS_TRACEPOINT,
    EVENT_CLASSES
};

/* With the words that perf has for them. */
static const struct {
    const char *name, *alias;
} classes[EVENT_CLASSES] = {
    [CLASS_HARDWARE] = {"hardware", "hw"},
    [CLASS_CACHE] = {"cache", "hwcache"},
    [CLASS_SOFTWARE] = {"software", "sw"},
    [CLASS_PMU] = {"pmu", "pfm"},
    [CLASS_TRACEPOINT] = {"tracepoint", "tracepoints"},
};

struct listing {
    char **words;
    size_t count;
};

static bool word_selects(const char *word, const char *name, enum event_class class)
{
    TABLE_EACH (named, classes)
        if (text_equal(word, named->name) || text_equal(word, named->alias))
            return named == &classes[class];
    return text_matches(word, name) || strcasestr(name, word);
}

static void offer(struct listing *listing, const char *name, enum event_class class)
{
    bool is_wanted = !*listing->words;

    for (char **word = listing->words; *word; word++)
        is_wanted |= word_selects(*word, name, class);
    if (is_wanted)
        printf("%-*s %s\n", NAME_WIDTH, name, classes[class].name);
    listing->count += is_wanted;
}

static void offer_pmu_event(void *listing, const char *name)
{
    offer(listing, name, CLASS_PMU);
}

static void offer_counters(struct listing *listing)
{
    AUTO(array) event_list working = {0};
    bool has_pmu = false;

    event_list_working(&working);
    ARRAY_EACH (event, &working) {
        has_pmu |= event->is_hardware;
        offer(listing, event->name,
              event->attr.type == PERF_TYPE_HW_CACHE ? CLASS_CACHE
              : event->is_hardware                   ? CLASS_HARDWARE
                                                     : CLASS_SOFTWARE);
    }
    if (has_pmu)
        libpfm_visit(offer_pmu_event, listing);
}

static void offer_tracepoints(struct listing *listing)
{
    AUTO(array) event_list tracepoints = {0};
    struct error error;

    if (!tracefs_find("*", &tracepoints, &error)) {
        error_prefix(&error, "cannot list tracepoints");
        log_retry(&error);
    }
    ARRAY_EACH (event, &tracepoints)
        offer(listing, event->name, CLASS_TRACEPOINT);
}

static int run(UNUSED void *settings, const struct arguments *arguments)
{
    struct listing listing = {.words = arguments->operands};
    struct access access;
    struct error error;

    access_gather(&access);
    if (access.perf_seccomp != SECCOMP_KILLS) {
        offer_counters(&listing);
        offer_tracepoints(&listing);
    }
    if (listing.count)
        return EXIT_DONE;
    error_set(&error,
              *listing.words ? "none of the events that work here matches" : "no event works here");
    error_remedy(&error,
                 "'virtprof probe' tells what this machine can measure, and how to get more");
    return command_fail(&error);
}

const struct command list_command = {
    .name = "list",
    .summary = "list the events that can be sampled and counted here",
    .usage = "[PATTERN...]",
    .description =
        "Lists the events for -e: those of perf's common ones that count here, by trial;\n"
        "the PMU's own, untried; and the kernel's tracepoints. A PATTERN is a shell\n"
        "pattern, a part of a name, or one of hardware, cache, software, pmu and\n"
        "tracepoint.",
    .examples = "$ list\n"
                "$ list 'block:*'\n"
                "$ list fault",
    .groups = (const struct option_group[]){{0}},
    .operands = OPERANDS_ANYWHERE,
    .run = run,
};
