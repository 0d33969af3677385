#include "common/progress.h"

#include "common/clock.h"
#include "common/log.h"

#define QUIET_TIME (500 * MILLISECOND)
#define INTERVAL (200 * MILLISECOND)

bool progress_is_due(struct progress_line *progress)
{
    int64_t now = clock_monotonic();

    if (!progress->next)
        progress->next = now + QUIET_TIME;
    if (now < progress->next)
        return false;
    progress->next = now + INTERVAL;
    return progress->was_shown = true;
}

void progress_of_reading(struct progress_line *progress, const char *name, uint64_t done,
                         uint64_t size)
{
    if (!progress_is_due(progress))
        return;
    if (size && done <= size)
        log_status("reading %s: %.0f%% of %.1f MiB", name, 100 * (double)done / (double)size,
                   (double)size / MIB);
    else
        log_status("reading %s: %.1f MiB", name, (double)done / MIB);
}

void progress_end(struct progress_line *progress)
{
    if (progress->was_shown)
        log_status_clear();
    *progress = (struct progress_line){0};
}
