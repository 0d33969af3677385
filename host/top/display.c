#include "host/top/display.h"

#include "common/clock.h"
#include "common/shutdown.h"
#include "common/signals.h"
#include "common/terminal.h"
#include "host/top/panes.h"

#include <poll.h>
#include <unistd.h>

/* A signal may go to another thread, and a source does not announce its end. */
#define LONGEST_WAIT (200 * MILLISECOND)
#define BATCH_JITTER (30 * MILLISECOND)
#define DETAILED_ENTRIES 3
#define DETAILED_PART 50 /* an entry with less than one in so many samples gets no details */
#define DETAIL_ROWS 5

static volatile sig_atomic_t is_interrupted;

static void interrupt(UNUSED int number)
{
    is_interrupted = true;
    shutdown_note_signal();
}

struct pace pace_start(const struct schedule *schedule, const struct top_source *source)
{
    struct sigaction action = {.sa_handler = interrupt};
    int64_t now = clock_monotonic();

    signals_handle(&action);
    return (struct pace){*schedule, source->is_ready ? now : now + schedule->interval,
                         schedule->duration ? now + schedule->duration : INT64_MAX, 0};
}

bool pace_is_due(const struct pace *pace)
{
    return clock_monotonic() >= pace->next;
}

/* The first refresh waits for an agent's first batch. The rest then come just after the others. */
void pace_count_refresh(struct pace *pace)
{
    int64_t now = clock_monotonic(), interval = pace->schedule.interval;

    pace->next = pace->refreshes++ ? MAX(pace->next + interval, now + interval / 2)
                                   : now + interval + BATCH_JITTER;
}

bool pace_is_over(const struct pace *pace, struct top_source *source)
{
    return is_interrupted || clock_monotonic() >= pace->end ||
           (pace->schedule.count && pace->refreshes >= pace->schedule.count) ||
           (source->has_ended && source->has_ended(source));
}

int pace_timeout(const struct pace *pace)
{
    return clock_timeout_until(MIN(MIN(pace->next, pace->end), clock_monotonic() + LONGEST_WAIT));
}

static bool print_page(struct top_source *source, struct error *error)
{
    AUTO(profile) struct profile *profile = source->read(source, error);
    struct text_page page = {stdout, terminal_width(STDOUT_FILENO), false};
    AUTO(top_model) struct top_model model = {0};

    if (!profile)
        return false;
    top_model_fill(&model, profile, &source->start);
    pane_title(&model, source->title, &page);
    pane_findings(&model, &page);
    putchar('\n');
    if (model.entries.count)
        pane_entries(&model, &page);
    else
        page_paragraph(&page, NULL, STYLE_PLAIN, "%s",
                       top_model_why_empty(&model) ?: source->nothing);
    for (size_t i = 0; i < MIN(model.entries.count, DETAILED_ENTRIES); i++) {
        const struct top_entry *entry = &model.entries.items[i];

        if (!entry->group ||
            entry->group->amount.count < model.aggregate.amount.count / DETAILED_PART)
            continue;
        putchar('\n');
        page_paragraph(&page, NULL, STYLE_PLAIN, entry->id ? "%s (%u)" : "%s", entry->name,
                       entry->id);
        pane_details(&model, entry, DETAIL_ROWS, &page);
    }
    putchar('\n');
    return true;
}

bool display_plain(struct top_source *source, const struct schedule *schedule, struct error *error)
{
    struct pace pace = pace_start(schedule, source);

    while (!pace_is_over(&pace, source) && fflush(stdout) == 0) {
        poll(NULL, 0, pace_timeout(&pace));
        if (!pace_is_due(&pace))
            continue;
        if (!print_page(source, error))
            return false;
        pace_count_refresh(&pace);
    }
    /* A run that ends before its first page still gets one. */
    return pace.refreshes || print_page(source, error);
}
